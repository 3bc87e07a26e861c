"""The web application: who may ask, how failures are answered, and what runs beside the routes."""

import hmac
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import urlsplit

from aiohttp import web

from chatplate.errors import Error
from chatplate.loopback import is_loopback
from chatplate.server.failures import Failure
from chatplate.server.routes import Routes, json_response
from chatplate.server.served import Catalogue
from chatplate.server.settings import Settings

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_log = logging.getLogger("chatplate")


def application(catalogue: Catalogue, settings: Settings) -> web.Application:
    routes = Routes(catalogue, settings)
    key = settings.api_key and f"Bearer {settings.api_key}".encode(errors="surrogateescape")
    is_private = not key and is_loopback(settings.host)

    def admit(http: web.Request) -> None:
        given = http.headers.get("Authorization", "").encode(errors="surrogateescape")
        if key and not hmac.compare_digest(given, key) and http.path != "/health":
            raise Failure(401, "the API key is missing or wrong", code="invalid_api_key")
        if is_private and not _is_local(http):
            raise Failure(
                403, "without an API key, only requests from this machine's own pages and programs are served"
            )

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        http, start = request, time.perf_counter()
        try:
            admit(http)
            response = await handler(http)
        except ConnectionError:
            response = web.Response(status=499)  # the client has gone
        except Exception as error:
            failure = _failure(error)
            response = json_response(failure.body(), failure.status)
        resource = http.match_info.route.resource
        route = resource.canonical if resource else "other"
        routes.metrics.requests.labels(route, response.status).inc()
        routes.metrics.seconds.labels(route).observe(time.perf_counter() - start)
        return response

    async def background(_: web.Application) -> AsyncIterator[None]:
        async with catalogue.running():
            yield

    app = web.Application(middlewares=[guard], client_max_size=settings.max_body)
    app.cleanup_ctx.append(background)
    app.add_routes(
        [
            web.post("/v1/chat/completions", routes.chat),
            web.post("/v1/completions", routes.completion),
            web.post("/v1/edits", routes.edit),
            web.post("/apply-template", routes.apply_template),
            web.get("/v1/models", routes.models),
            web.get("/v1/models/{name:.+}", routes.model),
            web.get("/health", routes.health),
            web.get("/metrics", routes.prometheus),
        ]
    )
    return app


def _is_local(http: web.Request) -> bool:
    """Any web page can make a browser post to loopback, under the page's own name too."""
    addresses = [f"//{http.headers.get('Host', 'localhost')}", *http.headers.getall("Origin", ())]
    try:
        return all(is_loopback(urlsplit(address).hostname or "") for address in addresses)
    except ValueError:
        return False


def _failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, Error):
        return Failure.of(error)
    if isinstance(error, web.HTTPException):
        return Failure(error.status, error.text or error.reason)
    if isinstance(error, RecursionError):
        return Failure(400, "the body is nested too deeply")
    if isinstance(error, UnicodeEncodeError):
        return Failure(400, "the prompt is not valid Unicode")
    _log.error("a request failed", exc_info=error)
    return Failure(500, "the server failed; its log says how")
