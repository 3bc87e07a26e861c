"""Reshapes a conversation, as little as possible, until the template renders all of it."""

from chatplate.fitting.capabilities import Capabilities
from chatplate.fitting.changes import Change, Fitted
from chatplate.fitting.faults import Fault
from chatplate.fitting.fitter import Fitter
from chatplate.fitting.probes import PROBES, Probe

__all__ = ["PROBES", "Capabilities", "Change", "Fault", "Fitted", "Fitter", "Probe"]
