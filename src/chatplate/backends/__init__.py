"""A client for each inference engine: it detects the engine, completes a raw prompt, and shows its own."""

from chatplate.backends.base import Backend, Logprob
from chatplate.backends.connection import BackendError, Connection
from chatplate.backends.detection import Engine, detect, weights_name
from chatplate.backends.generation import count_tokens, generate, prepare
from chatplate.backends.options import Options
from chatplate.backends.raw import RawPrompt

__all__ = [
    "Backend",
    "BackendError",
    "Connection",
    "Engine",
    "Logprob",
    "Options",
    "RawPrompt",
    "count_tokens",
    "detect",
    "generate",
    "prepare",
    "weights_name",
]
