"""Splits a model's output into content, reasoning and tool calls."""

from chatplate.replies.deltas import Delta
from chatplate.replies.parser import ReplyParser
from chatplate.replies.steering import call_opening, calls_problem, needed_markers

__all__ = ["Delta", "ReplyParser", "call_opening", "calls_problem", "needed_markers"]
