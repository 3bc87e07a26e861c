"""Real servers on loopback. Each skips the test when its program is not on PATH."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def post(url, body):
    """The JSON answer. An error status raises, with the body in the message."""
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        raise ServerError(f"{error.code}: {error.read().decode()}") from None


class ServerError(Exception):
    pass


def answers(url, context=None):
    try:
        with urllib.request.urlopen(url, timeout=2, context=context):
            return True
    except OSError:
        return False


@contextmanager
def running(command, ready, env=None, timeout=90, log=None):
    """Runs `command` for the length of the block, which starts once `ready()` is true."""
    with tempfile.TemporaryFile() as own_log:
        log = log or own_log
        process = subprocess.Popen(
            list(map(str, command)), env={**os.environ, **(env or {})}, stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + timeout
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise ServerError(
                        f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-3000:]}"
                    )
                time.sleep(0.01)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def llama_server(model, *flags, port=None):
    """Yields the URL of a llama-server for this GGUF."""
    port = port or free_port()
    url = f"http://127.0.0.1:{port}"
    quiet = ["--offline", "--no-webui", "-t", "1", "-np", "1", "-c", "2048"]
    command = [program("llama-server"), "-m", model, "--host", "127.0.0.1", "--port", port, *quiet, *flags]
    with running(command, lambda: answers(f"{url}/health")):
        yield url


@contextmanager
def llama_router(folder):
    """Yields the URL of a llama-server that loads each GGUF of this folder when it is asked for."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    flags = ["--offline", "--no-webui", "-t", "1", "-np", "1", "-c", "8192", "--models-max", "20"]
    command = [program("llama-server"), "--models-dir", folder, "--host", "127.0.0.1", "--port", port, *flags]
    with running(command, lambda: answers(f"{url}/health")):
        yield url


@contextmanager
def vllm(model, *flags):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [program("vllm"), "serve", model, "--port", port, *flags]
    with running(command, lambda: answers(f"{url}/health") or time.sleep(0.5), timeout=600):
        yield url


@contextmanager
def proxy(answer):
    """Yields the URL of a server that gives `answer(path, body)`: a status, and the chunks to send."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            size = int(self.headers.get("Content-Length", 0))
            status, chunks = answer(self.path, json.loads(self.rfile.read(size)) if size else None)
            self.send_response(status)
            self.end_headers()
            self.wfile.writelines(chunks)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def relay(url, body):
    """Another server's answer, for `proxy`."""
    data = None if body is None else json.dumps(body).encode()
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, data, {"Content-Type": "application/json"})
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, [response.read()]


class Ollama:
    OPTIONS = {"num_thread": 1, "num_ctx": 2048}  # noqa: RUF012

    def __init__(self, url, env, command):
        self.command = command
        self.url = url
        self.env = env

    def create(self, name, modelfile):
        """`ollama create` from the Modelfile at this path."""
        command = [self.command, "create", name, "-f", str(modelfile)]
        done = subprocess.run(command, env={**os.environ, **self.env}, capture_output=True, text=True)
        if done.returncode:
            raise ServerError(done.stderr[-1000:])

    def chat(self, model, messages, **fields):
        body = {"model": model, "messages": messages, "stream": False, "options": self.OPTIONS, **fields}
        return post(f"{self.url}/api/chat", body)

    def prompt(self, model, messages, **fields):
        """What Ollama would send to the model."""
        answer = self.chat(model, messages, _debug_render_only=True, truncate=False, **fields)
        return answer["_debug_info"].get("rendered_template", "")


@contextmanager
def ollama(home, name="ollama"):
    address = f"127.0.0.1:{free_port()}"
    env = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": address}
    env["OLLAMA_NO_CLOUD"] = "1"
    with running([program(name), "serve"], lambda: answers(f"http://{address}/api/version"), env):
        yield Ollama(f"http://{address}", env, program(name))
