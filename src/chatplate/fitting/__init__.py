"""Reshapes a conversation, as little as possible, until the template renders all of it."""

from chatplate.fitting.fitter import Change, Fitted, Fitter

__all__ = ["Change", "Fitted", "Fitter"]
