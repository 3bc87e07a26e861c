"""Prometheus metrics. With several workers, each writes to a shared folder and any of them reports all."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self.requests = Counter(
            "chatplate_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "chatplate_request_seconds",
            "Time to the end of an answer.",
            ["route"],
            buckets=(0.001, 0.01, 0.1, 0.5, 1, 5, 15, 60, 300),
            registry=registry,
        )
        self.tokens = Counter(
            "chatplate_tokens", "Tokens, as the engine counts them.", ["model", "kind"], registry=registry
        )
        self.changes = Counter(
            "chatplate_changes", "Requests that were changed.", ["model", "rule"], registry=registry
        )
        self.stream_errors = Counter("chatplate_stream_errors", "Streams that broke off.", registry=registry)

    def text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(shared := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(shared)
