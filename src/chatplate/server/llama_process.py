"""A llama-server of our own, started again if it dies, and ended with us."""

import ctypes
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from threading import Event, Thread

from chatplate.errors import Error
from chatplate.loopback import listen
from chatplate.server.served import Catalogue
from chatplate.server.settings import Settings

_HOST = "127.0.0.1"
_END_WITH_PARENT = 1  # Linux's PR_SET_PDEATHSIG
_log = logging.getLogger("chatplate")


@contextmanager
def own_engines(catalogue: Catalogue) -> Iterator[Settings]:
    """Runs a llama-server for each model, and yields the settings that lead to them."""
    settings, key, backends = catalogue.settings, secrets.token_hex(), {}
    with ExitStack() as stack:
        for name, served in catalogue.models.items():
            path = served.template.model.path
            if not (path and path.is_file()):
                raise Error(f"{name} is not a GGUF on this machine, so name its engine, with --backend URL")
            length = ("--ctx-size", str(served.context_length)) if served.context_length else ()
            arguments = (*length, *_projector(path), *settings.engine_args)
            backends[name] = stack.enter_context(_llama_server(path, key, arguments))
        catalogue.settings = replace(settings, backends=backends, backend_key=key, engine="llama.cpp")
        yield catalogue.settings


def _projector(gguf: Path) -> tuple[str, ...]:
    """One that came with the model from the Hub. In any other folder, it could be another model's."""
    snapshot = next((folder for folder in gguf.parents if folder.parent.name == "snapshots"), None)
    found = sorted(snapshot.rglob("*mmproj*.gguf")) if snapshot else []
    return ("--mmproj", str(found[0])) if found else ()


@contextmanager
def _llama_server(gguf: Path, key: str, arguments: Sequence[str]) -> Iterator[str]:
    """Yields its URL once it has loaded the model."""
    program = shutil.which("llama-server")
    if program is None:
        raise Error(
            "there is no llama-server on PATH: install llama.cpp (brew install llama.cpp, "
            "or conda install -c conda-forge llama.cpp), or name a running engine with --backend"
        )
    with listen(_HOST, 0) as probe:
        port = probe.getsockname()[1]
    # It is given a template that it will never use, because a broken one in the GGUF would stop it.
    own = [
        "--model",
        str(gguf),
        "--host",
        _HOST,
        "--port",
        str(port),
        "--no-webui",
        "--offline",
        "--chat-template",
        "chatml",
    ]
    keeper = _Keeper([program, *own, *arguments], key)
    keeper.start()
    try:
        while not _is_ready(port):
            if keeper.has_exited.wait(0.05):
                raise Error(f"llama-server could not load {gguf}:\n{''.join(keeper.last_lines).strip()}")
        keeper.restarts = True
        yield f"http://{_HOST}:{port}"
    finally:
        keeper.end()


class _Keeper(Thread):
    def __init__(self, command: list[str], key: str) -> None:
        super().__init__(daemon=True)
        self._command = command
        self._env = {**os.environ, "LLAMA_API_KEY": key}
        self._process: subprocess.Popen[str] | None = None
        self.restarts = False
        self.has_exited = Event()
        self.last_lines: deque[str] = deque(maxlen=5)

    def run(self) -> None:
        while self._run_once():
            _log.error("llama-server ended, and is started again")
        self.has_exited.set()

    def _run_once(self) -> bool:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        try:
            # In a session of its own, so that Ctrl-C leaves it to finish the answers that are under way.
            self._process = subprocess.Popen(
                self._command,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
                preexec_fn=prctl and (lambda: prctl(_END_WITH_PARENT, signal.SIGKILL)),
            )
        except OSError as error:
            self.last_lines.append(str(error))
            return False
        with self._process:
            self.last_lines.extend(self._process.stdout or ())
        time.sleep(1 if self.restarts else 0)
        return self.restarts

    def end(self) -> None:
        self.restarts = False
        for stop in (subprocess.Popen.terminate, subprocess.Popen.kill):
            if self._process:
                stop(self._process)
            if self.has_exited.wait(5):
                return


def _is_ready(port: int) -> bool:
    connection = HTTPConnection(_HOST, port, timeout=2)
    with suppress(OSError, HTTPException), closing(connection):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
