"""The web application: who may ask, and how failures are answered."""

import hmac
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import urlsplit

from aiohttp import web

from chatplate.loopback import is_loopback
from chatplate.server.failures import Failure, failure_of
from chatplate.server.protocols import Chat, Messages
from chatplate.server.routes import CHANGES_HEADER, HEALTH_PATHS, Routes, is_anthropic, json_response
from chatplate.server.served import Catalogue
from chatplate.server.settings import Settings

type Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def application(catalogue: Catalogue, settings: Settings) -> web.Application:
    routes = Routes(catalogue)
    key, origins = settings.api_key, settings.cors_origins
    is_private = not key and is_loopback(settings.host)

    async def admitted(http: web.Request, handler: Handler) -> web.StreamResponse:
        if is_private and not _is_local(http, origins):
            cause = "without an API key, only this machine's programs and pages are served"
            raise Failure(403, f"{cause}; --cors-origin lets a web app in")
        if http.method == "OPTIONS" and http.headers.get("Origin") in origins:
            return _preflight(http)  # which a browser sends without the key
        if key and not _has_key(http, key) and http.path not in HEALTH_PATHS:
            raise Failure(401, "the API key is missing or wrong", code="invalid_api_key")
        return await handler(http)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        http, start = request, time.perf_counter()
        try:
            response = await admitted(http, handler)
        except ConnectionError:
            response = web.Response(status=499)  # the client has gone
        except Exception as error:
            failure = failure_of(error)
            response = json_response(
                (Messages if is_anthropic(http) else Chat).error(failure), failure.status
            )
        resource = http.match_info.route.resource
        route = resource.canonical if resource else "other"
        routes.metrics.requests.labels(route, response.status).inc()
        routes.metrics.seconds.labels(route).observe(time.perf_counter() - start)
        return response

    async def allow_origin(http: web.Request, response: web.StreamResponse) -> None:
        response.headers.add("Vary", "Origin")
        if (origin := http.headers.get("Origin", "")) in origins:
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = CHANGES_HEADER

    async def background(_: web.Application) -> AsyncIterator[None]:
        async with catalogue.running():
            yield

    app = web.Application(middlewares=[guard], client_max_size=settings.max_body)
    app.cleanup_ctx.append(background)
    if origins:
        app.on_response_prepare.append(allow_origin)
    app.add_routes(routes.table())
    return app


def _has_key(http: web.Request, key: str) -> bool:
    """OpenAI's clients send it as a bearer token, and Anthropic's in a header of its own."""
    scheme, _, token = http.headers.get("Authorization", "").partition(" ")
    given = token if scheme.lower() == "bearer" else "", http.headers.get("X-Api-Key", "")
    expected = key.encode(errors="surrogateescape")
    return any(hmac.compare_digest(one.encode(errors="surrogateescape"), expected) for one in given)


def _is_local(http: web.Request, allowed: tuple[str, ...]) -> bool:
    """Any web page can make a browser post to loopback, under the page's own name too."""
    origins = [origin for origin in http.headers.getall("Origin", ()) if origin not in allowed]
    addresses = [f"//{http.headers.get('Host', 'localhost')}", *origins]
    try:
        return all(is_loopback(urlsplit(address).hostname or "") for address in addresses)
    except ValueError:
        return False


def _preflight(http: web.Request) -> web.Response:
    asked = http.headers.get("Access-Control-Request-Headers", "")
    headers = {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": asked if asked.isascii() else "",
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": "600",
    }
    return web.Response(status=204, headers=headers)
