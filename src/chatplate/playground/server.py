"""Serves the page and its requests, to this machine's browser alone."""

import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

import msgspec

from chatplate.errors import Error
from chatplate.playground.session import Session, Work

_HOST = "127.0.0.1"
_USUAL_PORTS = range(7350, 7370)  # a browser keeps the work for one address, so that should not change
_MAX_BODY = 4 << 20
_FILES = {
    "/": "index.html",
    **{f"/{name}": name for name in ("page.css", "page.js", "dom.js", "editor.js", "messages.js")},
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Playground(ThreadingHTTPServer):
    def __init__(self, session: Session, port: int | None) -> None:
        """With no port, the first of the usual ones that is free."""
        self.session = session
        for number in _USUAL_PORTS if port is None else [port]:
            try:
                super().__init__((_HOST, number), _Handler)
                break
            except OSError as error:
                cause = f"cannot listen on {_HOST}:{number}: {error.strerror}"
        else:
            raise Error(cause)
        self.url = f"http://{_HOST}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Playground
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if not self._is_ours():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path == "/api/start":
            self._send_json(self.server.session.start())
        elif self.path in _FILES:
            name = _FILES[self.path]
            self._send((files(__package__) / "page" / name).read_bytes(), _TYPES[name.partition(".")[2]])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        session, size = self.server.session, self.headers.get("Content-Length", "")
        pane = self.path.removeprefix("/api/")
        if not self._is_ours():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif pane not in session.panes:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif not (size.isascii() and size.isdigit() and len(size) < 10 and int(size) <= _MAX_BODY):
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            try:
                work = msgspec.json.decode(self.rfile.read(int(size)), type=Work)
            except msgspec.DecodeError, ValueError:
                self.send_error(HTTPStatus.BAD_REQUEST)
            else:
                self._send_json(session.answer(pane, work))

    def _is_ours(self) -> bool:
        """Any web page can make a browser ask loopback, under the page's own name too."""
        host = self.headers.get("Host", "")
        is_local = host in (f"{name}:{self.server.server_port}" for name in (_HOST, "localhost"))
        return is_local and self.headers.get("Origin", f"http://{host}") == f"http://{host}"

    def _send_json(self, data: Any) -> None:
        self._send(json.dumps(data).encode(), "application/json")

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in {
            **_HEADERS,
            "Content-Type": f"{kind}; charset=utf-8",
            "Content-Length": len(body),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Every key press is a request."""
