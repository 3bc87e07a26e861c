"""Serves the page and its requests, to this machine's browser alone."""

import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

import msgspec

from chatplate.errors import Error
from chatplate.playground.session import Session

_HOST = "127.0.0.1"
_MAX_BODY = 4 << 20
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Playground(ThreadingHTTPServer):
    def __init__(self, session: Session, port: int) -> None:
        self.session = session
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            raise Error(f"cannot listen on {_HOST}:{port}: {error.strerror}") from None
        self.url = f"http://{_HOST}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Playground
    timeout = 30

    def do_GET(self) -> None:
        if not self._is_ours():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path == "/api/start":
            self._send_json(self.server.session.start())
        elif self.path in _FILES:
            name, kind = _FILES[self.path]
            self._send((files(__package__) / "page" / name).read_bytes(), kind)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        session, size = self.server.session, self.headers.get("Content-Length", "")
        actions = {
            "/api/preview": session.preview,
            "/api/check": session.check,
            "/api/convert": session.convert,
        }
        if not self._is_ours():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path not in actions:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif not (size.isascii() and size.isdigit() and len(size) < 10 and int(size) <= _MAX_BODY):
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            try:
                texts = msgspec.json.decode(self.rfile.read(int(size)), type=tuple[str, str])
            except (msgspec.DecodeError, ValueError):
                self.send_error(HTTPStatus.BAD_REQUEST)
            else:
                self._send_json(actions[self.path](*texts))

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
