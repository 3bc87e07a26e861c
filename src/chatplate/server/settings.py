"""How a server is set up."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Settings:
    sources: tuple[str, ...]
    loading: dict[str, Any] = field(default_factory=dict)  # `load`'s options
    name: str | None = None
    backend: str | None = None
    backends: dict[str, str] = field(default_factory=dict)  # the llama-servers that we started, by model
    engine: str = "auto"
    backend_model: str | None = None
    backend_key: str | None = field(default=None, repr=False)
    engine_args: tuple[str, ...] = ()
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    cors_origins: tuple[str, ...] = ()
    workers: int = 1
    max_body: int = 16 << 20
    timeout: float = 300.0
    verbose: bool = False
