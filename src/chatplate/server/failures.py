"""Errors in OpenAI's shape."""

from typing import Any

from chatplate.backends import BackendError
from chatplate.errors import Error, MessageError, TemplateError


class Failure(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    @classmethod
    def of(cls, error: Error) -> "Failure":
        """A template's name is a path on this machine, so clients get only the cause."""
        if isinstance(error, BackendError):
            return cls(error.status, str(error), error.param, error.code)
        if isinstance(error, TemplateError):
            return cls(400, f"the chat template refuses this request: {error.cause}", "messages")
        index = error.index if isinstance(error, MessageError) else None
        return cls(400, str(error), None if index is None else f"messages[{index}]")

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        message = str(self).encode(errors="replace").decode()
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}


def unsupported(field: str, reason: str) -> Failure:
    return Failure(400, f"{field} cannot be honoured: {reason}", field, "unsupported_parameter")
