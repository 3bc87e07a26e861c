"""Sequences to train on, and the token ids of rollouts."""

from chatplate.training.rollouts import extend
from chatplate.training.samples import Train, samples, sequence

__all__ = ["Train", "extend", "samples", "sequence"]
