"""What a client is told when its request fails. Each protocol gives it a shape."""

import logging

from aiohttp import web

from chatplate.backends import BackendError
from chatplate.errors import Error, MessageError, TemplateError

_log = logging.getLogger("chatplate")


class Failure(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message.encode(errors="replace").decode()
        self.param = param
        self.code = code


def failure_of(error: Exception) -> Failure:
    match error:
        case Failure():
            return error
        case BackendError():
            return Failure(error.status, str(error), error.param, error.code)
        case TemplateError():  # its name is a path on this machine, so clients get only the cause
            return Failure(400, f"the chat template refuses this request: {error.cause}", "messages")
        case MessageError():
            place = None if error.index is None else f"messages[{error.index}]"
            return Failure(400, str(error), error.field or place)
        case Error():
            return Failure(400, str(error))
        case web.HTTPException():
            return Failure(error.status, error.text or error.reason)
        case RecursionError():
            return Failure(400, "the body is nested too deeply")
        case UnicodeEncodeError():
            return Failure(400, "the prompt is not valid Unicode")
    _log.error("a request failed", exc_info=error)
    return Failure(500, "the server failed; its log says how")
