"""Starts the engines and the workers, and ends them in order."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import wait
from threading import Thread

from aiohttp import web
lazy import uvloop

from chatplate.errors import Error
from chatplate.loopback import listen
from chatplate.server.app import application
from chatplate.server.llama_process import own_engines
from chatplate.server.served import Catalogue
from chatplate.server.settings import Settings

DRAIN_SECONDS = 60.0
_log = logging.getLogger("chatplate")


def serve(settings: Settings, start_logging: Callable[[bool], None]) -> None:
    """`start_logging` sets up a process's log, given whether it is verbose."""
    start_logging(settings.verbose)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the event loop takes over
    catalogue = Catalogue(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(settings.host, settings.port))
        if settings.backend is None:
            settings = stack.enter_context(own_engines(catalogue))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        names = ", ".join(catalogue.models) or "the engine's models"
        _log.info("serving %s at http://%s:%d/v1", names, host, listener.getsockname()[1])
        if settings.workers == 1:
            _run(catalogue, settings, listener)
        else:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
            _supervise(settings, listener, start_logging)


def _run(catalogue: Catalogue, settings: Settings, listener: socket.socket) -> None:
    # While a thread renders, the event loop waits this long for the interpreter after each system call.
    sys.setswitchinterval(0.001)
    gc.freeze()  # full collections would walk every module and vocabulary, with all streams waiting
    loop = None
    if sys.platform != "win32":
        loop = uvloop.new_event_loop()
    web.run_app(
        application(catalogue, settings),
        sock=listener,
        backlog=2048,
        loop=loop,
        print=None,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=DRAIN_SECONDS,
    )


def _work(settings: Settings, listener: socket.socket, start_logging: Callable[[bool], None]) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    if hasattr(os, "setsid"):
        os.setsid()  # Ctrl-C comes by way of the parent, since a second signal would cut the draining short
    Thread(target=end_with_parent, daemon=True).start()
    logging.disable()  # the parent has said whatever loading has to say
    catalogue = Catalogue(settings)
    logging.disable(logging.NOTSET)
    start_logging(settings.verbose)
    _run(catalogue, settings, listener)


def _supervise(settings: Settings, listener: socket.socket, start_logging: Callable[[bool], None]) -> None:
    context = multiprocessing.get_context("spawn")
    workers = [
        context.Process(target=_work, args=(settings, listener, start_logging))
        for _ in range(settings.workers)
    ]
    for worker in workers:
        worker.start()
    listener.close()
    try:
        wait([worker.sentinel for worker in workers])
        raise Error("a worker ended unexpectedly")
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()
