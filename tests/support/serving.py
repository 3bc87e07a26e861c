"""`chatplate serve` as a process, and a stand-in for the engines' faults and for load."""

import asyncio
import json
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import openai
from aiohttp import web

from tests.support.servers import answers, free_port, running


@contextmanager
def serving(*arguments, key="none", env=None):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "chatplate", "serve", "--port", port, *arguments]
    with (
        tempfile.TemporaryFile("a+b") as log,
        running(command, lambda: answers(f"{url}/health"), env, log=log) as process,
    ):

        def connection():
            return closing(HTTPConnection("127.0.0.1", port, timeout=60))

        def logged():
            log.seek(0)
            return log.read().decode()

        with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=60) as client:
            yield SimpleNamespace(url=url, client=client, process=process, log=logged, connection=connection)


def ask(server, path, body=None, headers=(), method="POST"):
    """The answer, whatever its status. `body` is JSON's data, or bytes."""
    with server.connection() as connection:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, dict(headers))
        response = connection.getresponse()
        text = response.read().decode()
    data = json.loads(text) if "json" in response.headers.get("Content-Type", "") else None
    return SimpleNamespace(status=response.status, headers=response.headers, text=text, json=data)


def events_of(answer):
    return [json.loads(line[6:]) for line in answer.text.split("\n") if line.startswith("data: {")]


def refused_start(*arguments, env=None):
    command = [sys.executable, "-m", "chatplate", "serve", "--port", "0", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)


class StandIn:
    """Speaks as vLLM does. It says `words`, or else the prompt's own, with `pause` before each.

    `pause` may be a list, whose last item is for all the words that are left.
    """

    def __init__(self, port=None, words=(), pause=0):
        self.port, self.words, self.pause = port or free_port(), words, pause
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests, self.hang_ups, self.ends_early = [], 0, False

    async def models(self, _):
        return web.json_response({"object": "list", "data": [{"id": "theirs", "max_model_len": 1_000_000}]})

    async def complete(self, http):
        body = await http.json()
        self.requests.append(body)
        words = self.words or [f"{word} " for word in str(body["prompt"]).split()]
        limit = body.get("max_tokens", 16) or len(words)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)

        def send(**data):
            return response.write(f"data: {json.dumps(data)}\n\n".encode())

        try:
            pauses = self.pause if isinstance(self.pause, list) else [self.pause]
            for place, word in enumerate(words[:limit]):
                await asyncio.sleep(pauses[min(place, len(pauses) - 1)])
                await send(choices=[{"index": 0, "text": word, "finish_reason": None}])
        except asyncio.CancelledError, ConnectionError:
            self.hang_ups += 1
            raise
        if not self.ends_early:
            await send(
                choices=[{"index": 0, "text": "", "finish_reason": "length" if words[limit:] else "stop"}]
            )
            await send(choices=[], usage={"prompt_tokens": 3, "completion_tokens": len(words[:limit])})
            await response.write(b"data: [DONE]\n\n")
        return response

    def __enter__(self):
        app = web.Application(client_max_size=1 << 26)
        app.add_routes([web.get("/v1/models", self.models), web.post("/v1/completions", self.complete)])
        self.loop, self.runner = (
            asyncio.new_event_loop(),
            web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1),
        )
        self.loop.run_until_complete(self.runner.setup())
        self.loop.run_until_complete(web.TCPSite(self.runner, "127.0.0.1", self.port, backlog=2048).start())
        self.thread = threading.Thread(target=self.loop.run_forever)
        self.thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self.runner.cleanup(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


def chat(server, stream, messages, **options):
    """The choice's message and finish reason, and the usage, whether streamed or not."""
    if not stream:
        done = server.client.chat.completions.create(model="m", messages=messages, **options)
    else:
        usage = {"include_usage": True}
        with server.client.chat.completions.stream(
            model="m", messages=messages, stream_options=usage, **options
        ) as events:
            for _ in events:
                pass
            done = events.current_completion_snapshot
    return done.choices[0].message, done.choices[0].finish_reason, done.usage
