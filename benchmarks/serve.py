"""Times `chatplate serve` beside llama-server and, if `litellm` is on PATH, beside LiteLLM's proxy.

python -m benchmarks.serve
"""

import asyncio
import json
import secrets
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import uvloop

from benchmarks.chats import chat
from benchmarks.timing import print_table
from tests.support import models
from tests.support.servers import answers, free_port, llama_server, post, running
from tests.support.serving import serving
from tests.support.templates import HARBOUR

CHUNKS = 200
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one


async def _load(url: str, body: Any, seconds: float, connections: int, most: int) -> float:
    """Answers a second, from a client that does as little as it can."""
    place, data = urlsplit(url), json.dumps(body).encode()
    head = f"POST {place.path} HTTP/1.1\r\nHost: {place.netloc}\r\nContent-Type: application/json\r\n"
    head += f"Authorization: Bearer {KEY}\r\n"
    request, done, start = (
        f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data,
        0,
        time.perf_counter(),
    )

    async def client() -> None:
        nonlocal done
        writer = None
        while time.perf_counter() - start < seconds and done < most:
            if writer is None:
                reader, writer = await asyncio.open_connection(place.hostname, place.port, limit=1 << 24)
            writer.write(request)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            assert headers.startswith(b"http/1.1 200"), headers
            size = headers.partition(b"content-length: ")[2].partition(b"\r")[0]
            await (reader.readexactly(int(size)) if size else reader.readuntil(b"\r\n0\r\n\r\n"))
            done += 1
            if b"connection: close" in headers:
                writer = writer.close()
        if writer:
            writer.close()

    await asyncio.gather(*(client() for _ in range(connections)))
    return done / (time.perf_counter() - start)


def rate(url: str, body: Any, seconds: float = 4, connections: int = 4, most: int = 1_000_000) -> float:
    uvloop.run(_load(url, body, 0.5, connections, 1000))
    return uvloop.run(_load(url, body, seconds, connections, most))


def stub(port: int) -> None:
    """An engine that answers at once, to completions and to chat."""
    from aiohttp import web

    async def complete(http: web.Request) -> web.StreamResponse:
        body = json.loads(await http.read())
        head = {"id": "1", "created": 0, "model": "m", "object": "chat.completion.chunk"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        if not body.get("stream"):
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": " word"},
                "finish_reason": "stop",
            }
            return web.json_response(
                {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
            )
        word, end = (
            f"data: {json.dumps({**head, 'choices': [{'index': 0, **choice}]})}\n\n".encode()
            for choice in (
                {"text": " word", "delta": {"content": " word"}},
                {"delta": {}, "finish_reason": "stop"},
            )
        )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        for _ in range(body["max_tokens"]):
            await response.write(word)
        await response.write_eof(end + b"data: [DONE]\n\n")
        return response

    async def listed(_: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "m"}]})

    app = web.Application()
    app.add_routes([web.get("/v1/models", listed), web.post("/v1/{kind:.*}", complete)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=uvloop.new_event_loop())


def row(title: str, ours: float, peer: str, theirs: float) -> list[str]:
    return [title, f"{ours:,.0f}", f"{peer}: {theirs:,.0f}", f"{ours / theirs:.2f}x"]


def templates(folder: Path) -> list[list[str]]:
    gguf = models.tiny_gguf(folder / "tiny.gguf", HARBOUR)
    with llama_server(gguf) as url, serving(gguf, "--backend", url) as server:
        return [
            row(
                f"`/apply-template`, {len(body['messages'])} messages",
                rate(f"{server.url}/apply-template", body),
                "llama-server",
                rate(f"{url}/apply-template", body),
            )
            for body in ({"messages": chat(22)}, {"messages": chat(202)})
        ]


def proxies(folder: Path) -> list[list[str]]:
    engine, port = f"http://127.0.0.1:{(stub_port := free_port())}/v1", free_port()
    short = {"model": "m", "messages": chat(22), "max_tokens": 1}
    streamed = {**short, "stream": True, "max_tokens": CHUNKS}
    with ExitStack() as stack:
        stack.enter_context(
            running(
                [sys.executable, "-m", "benchmarks.serve", stub_port], lambda: answers(f"{engine}/models")
            )
        )
        server = stack.enter_context(serving(HARBOUR, "--backend", engine))
        url = f"{server.url}/v1/chat/completions"
        ours = rate(url, short), rate(url, streamed) * CHUNKS
        sizes = []
        for _ in range(2):
            rate(url, short, seconds=300, most=50_000)
            sizes.append(int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) / 256)
        print(f"Memory after 50,000 and 100,000 more requests: {sizes[0]:.1f} and {sizes[1]:.1f} MB.\n")
        if not (litellm := shutil.which("litellm")):
            return []
        model = {
            "model_name": "m",
            "litellm_params": {"model": "openai/m", "api_base": engine, "api_key": "none"},
        }
        (config := folder / "litellm.yaml").write_text(json.dumps({"model_list": [model]}))
        command = [litellm, "--config", config, "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": KEY}
        stack.enter_context(
            running(command, lambda: answers(f"http://127.0.0.1:{port}/health/liveliness"), env)
        )
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        return [
            row("chat requests, stub engine", ours[0], "LiteLLM", rate(url, short)),
            row("streamed chunks, stub engine", ours[1], "LiteLLM", rate(url, streamed) * CHUNKS),
        ]


def tokens(folder: Path) -> list[list[str]]:
    gguf = models.gguf_from_folder(models.smollm2_folder(), folder / "smollm2.gguf")
    asked = [{"role": "user", "content": "Tell a long story about a harbour."}]
    body = {"messages": asked, "temperature": 0, "max_tokens": 64}
    with llama_server(gguf) as url, serving(gguf, "--backend", url) as server:
        assert post(f"{server.url}/v1/chat/completions", body)["usage"]["completion_tokens"] == 64
        streamed = {**body, "stream": True}
        runs = [
            [64 * rate(f"{base}/v1/chat/completions", streamed, 0.1, 1) for base in (server.url, url)]
            for _ in range(3)
        ]
    ours, direct = map(max, zip(*runs, strict=True))
    return [row("SmolLM2's tokens, streamed", ours, "direct", direct)]


if __name__ == "__main__":
    if sys.argv[1:]:
        stub(int(sys.argv[1]))
    else:
        with TemporaryDirectory() as scratch:
            found = [line for part in (templates, proxies, tokens) for line in part(Path(scratch))]
        print_table(["A second", "chatplate", "Peer", "Ratio"], found)
