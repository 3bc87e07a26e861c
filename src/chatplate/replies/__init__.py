"""Splits a model's output into content, reasoning and tool calls."""

from chatplate.replies.deltas import Delta
from chatplate.replies.parser import ReplyParser
from chatplate.replies.serving import calls_problem, needed_markers

__all__ = ["Delta", "ReplyParser", "calls_problem", "needed_markers"]
