"""Reshapes a conversation, as little as possible, until the template renders all of it."""

from chatplate.fitting.capabilities import Capabilities
from chatplate.fitting.fitter import UNKNOWN_VARIABLE, Fitted, Fitter
from chatplate.fitting.planner import Change
from chatplate.fitting.probes import PROBES, Probe
from chatplate.fitting.verdict import Fault, Verdict

__all__ = [
    "PROBES",
    "UNKNOWN_VARIABLE",
    "Capabilities",
    "Change",
    "Fault",
    "Fitted",
    "Fitter",
    "Probe",
    "Verdict",
]
