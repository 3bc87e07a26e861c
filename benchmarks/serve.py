"""Times `chatplate serve` beside llama-server and, if `litellm` is on PATH, beside LiteLLM's proxy.

python -m benchmarks.serve [--template SOURCE] [--slow-template SOURCE] [PART...]

No request is sent twice. Linux only, as a server's CPU time and memory are read from /proc.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import re
import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, count, islice, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import uvloop

from benchmarks.chats import agent_session, chat
from benchmarks.timing import duration, print_table
from tests.support import models
from tests.support.bodies import PROTOCOLS
from tests.support.cluster import eventually
from tests.support.servers import answers, free_port, llama_server, running
from tests.support.serving import serving
from tests.support.templates import HARBOUR

Json = dict[str, Any]

CHAT = "/v1/chat/completions"
TOKENS = 200
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one
SEEDS = count(1)
CODE = Path(argparse.__file__).read_text("utf-8")


def chats(number: int, length: int = 22, **more: Any) -> list[Json]:
    return [{"model": "m", "messages": chat(length, next(SEEDS)), **more} for _ in range(number)]


def history(size: int, reads_code: bool = False) -> Json:
    """An agent's request of about this many bytes, with 12 tools. Results are short, or 3 KB of code."""
    chance = random.Random(next(SEEDS))
    sessions = ([*agent_session(chance)][-1] for _ in count())
    first = next(sessions)
    body = {"model": "m", "max_tokens": 1, "tools": first["tools"], "messages": []}
    size -= len(json.dumps(body))
    for message in chain(first["messages"], chain.from_iterable(more["messages"][1:] for more in sessions)):
        if message["role"] == "assistant" and size < 0:
            break
        if message["role"] == "tool" and reads_code:
            message["content"] = CODE[
                (start := chance.randrange(len(CODE))) : start + chance.randint(200, 6000)
            ]
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
        body["messages"].append({key: value for key, value in message.items() if key != "name"})
        size -= len(json.dumps(body["messages"][-1]))
    return body


class Client:
    """One connection that does as little as it can."""

    def __init__(self, url: str) -> None:
        self.place, self.writer = urlsplit(url), None

    def request(self, body: Json | None) -> bytes:
        data = b"" if body is None else json.dumps(body).encode()
        head = f"{'POST' if data else 'GET'} {self.place.path} HTTP/1.1\r\nHost: {self.place.netloc}\r\n"
        head += f"Content-Type: application/json\r\nAuthorization: Bearer {KEY}\r\n"
        return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data

    async def send(self, request: bytes) -> bytes:
        if self.writer is None:
            address = self.place.hostname, self.place.port
            self.reader, self.writer = await asyncio.open_connection(*address, limit=1 << 24)
        self.writer.write(request)
        headers = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        size = headers.partition(b"content-length: ")[2].partition(b"\r")[0]
        answer = await (
            self.reader.readexactly(int(size)) if size else self.reader.readuntil(b"\r\n0\r\n\r\n")
        )
        assert headers.startswith(b"http/1.1 200") and b'"error":{' not in answer, answer[-500:]
        if b"connection: close" in headers:
            self.close()
        return answer

    def close(self) -> None:
        if self.writer:
            self.writer = self.writer.close()


def rate(url: str, bodies: list[Json], connections: int = 4) -> float:
    """Answers a second."""
    requests = iter(list(map(Client(url).request, bodies)))

    async def work(client: Client) -> None:
        for request in requests:
            await client.send(request)
        client.close()

    async def load() -> float:
        start = time.perf_counter()
        await asyncio.gather(*(work(Client(url)) for _ in range(connections)))
        return len(bodies) / (time.perf_counter() - start)

    return uvloop.run(load())


def cpu_seconds(pid: int) -> float:
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def _engine(port: int) -> None:
    """Answers at once, as vLLM would. Its first word is the time at which it had the whole request."""
    from aiohttp import web

    head = {"id": "1", "created": 0, "model": "m", "object": "chat.completion.chunk"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}

    def chunk(text: str, **more: Any) -> bytes:
        choice = {"index": 0, "text": text, "delta": {"content": text}, **more}
        return f"data: {json.dumps({**head, 'choices': [choice]})}\n\n".encode()

    word, end = chunk(" word"), chunk("", finish_reason="stop")
    end += f"data: {json.dumps({**head, 'choices': [], 'usage': usage})}\n\ndata: [DONE]\n\n".encode()

    async def complete(http: web.Request) -> web.StreamResponse:
        data = await http.read()
        stamp, body = f"at{time.monotonic_ns()}", json.loads(data)
        if not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": stamp}, "finish_reason": "stop"}
            return web.json_response(
                {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
            )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        await response.write(chunk(stamp))
        for _ in range(body["max_tokens"] - 1):
            await response.write(word)
        await response.write_eof(end)
        return response

    async def listed(_: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "m", "max_model_len": 100_000_000}]})

    app = web.Application(client_max_size=1 << 26)
    app.add_routes([web.get("/v1/models", listed), web.post("/v1/{kind:.*}", complete)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=uvloop.new_event_loop())


@contextmanager
def stub_engine() -> Iterator[str]:
    port = free_port()
    (process := multiprocessing.get_context("fork").Process(target=_engine, args=(port,))).start()
    try:
        eventually(lambda: answers(f"http://127.0.0.1:{port}/v1/models"))
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.join()


@contextmanager
def litellm(engine: str, folder: Path) -> Iterator[SimpleNamespace]:
    model = {"model": "openai/m", "api_base": f"{engine}/v1", "api_key": "none"}
    config, port = folder / "litellm.yaml", free_port()
    config.write_text(json.dumps({"model_list": [{"model_name": "m", "litellm_params": model}]}))
    command = ["litellm", "--config", config, "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": KEY}
    url = f"http://127.0.0.1:{port}"
    with running(command, lambda: answers(f"{url}/health/liveliness"), env, timeout=300) as process:
        yield SimpleNamespace(url=url, process=process)


def protocols(given: argparse.Namespace, folder: Path) -> None:
    """Chats of 22 messages, answered with one token, and with a stream."""
    loads = {"Requests": (400, {"max_tokens": 1}), "Streams": (80, {"max_tokens": TOKENS, "stream": True})}
    with stub_engine() as engine, ExitStack() as stack:
        ours = stack.enter_context(serving(given.template, "--backend", engine))
        runners = {route: (ours, route, 1) for route in PROTOCOLS}
        if shutil.which("litellm"):  # with a tenth as many requests
            runners["LiteLLM"] = stack.enter_context(litellm(engine, folder)), CHAT, 10
        for title, (number, options) in loads.items():
            rates, costs = defaultdict(list), defaultdict(list)
            for _ in range(5):  # in turns, so that noise reaches all alike
                for name, (server, route, share) in runners.items():
                    bodies = list(map(PROTOCOLS[route], chats(number // share, **options)))
                    before = cpu_seconds(server.process.pid)
                    rates[name].append(rate(server.url + route, bodies))
                    costs[name].append((cpu_seconds(server.process.pid) - before) / len(bodies))
            best = {name: max(found) for name, found in rates.items()}
            rows = [
                [name, f"{best[name]:,.1f}", f"{best[name] / best[CHAT]:.1%}", duration(min(costs[name]))]
                for name in runners
            ]
            print_table([title, "A second", "Of chat's", "CPU for each"], rows)
            print()
        pages = int(Path(f"/proc/{ours.process.pid}/statm").read_text().split()[1])
        print(f"The server then holds {pages / 256:.0f} MB.")


def latency(given: argparse.Namespace, _: Path) -> None:
    """How much later a 100 KB history reaches the engine than when it is sent straight there."""

    async def way(client: Client, body: Json) -> float:
        request = client.request(body)
        start = time.monotonic_ns()
        return (int(re.findall(rb'"at(\d+)', await client.send(request))[0]) - start) / 1e9

    async def measure() -> list[list[str]]:
        direct, rows = Client(engine + CHAT), []
        for reads_code, (route, written) in product((True, False), PROTOCOLS.items()):
            histories = [history(100_000, reads_code) for _ in range(30)]
            length = median(len(body["messages"]) for body in histories)
            through, bodies = Client(ours.url + route), list(map(written, histories))
            await way(through, bodies.pop())
            before = cpu_seconds(ours.process.pid)
            added = [await way(through, body) - await way(direct, body) for body in bodies]
            cost = (cpu_seconds(ours.process.pid) - before) / len(bodies)
            rows.append([route, f"{length:.0f}", duration(median(added)), duration(cost)])
            through.close()
        direct.close()
        return rows

    with stub_engine() as engine, serving(given.template, "--backend", engine) as ours:
        print_table(
            ["100 KB history", "Messages", "Added on the way (median)", "CPU, with the answer"],
            uvloop.run(measure()),
        )


def stalls(given: argparse.Namespace, _: Path) -> None:
    """The longest wait for /health while one heavy request is served."""
    calls = [{"role": "user", "content": "Go."}]
    for number in range(1100):
        call = {"id": f"call_{number}", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
        calls += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": f"{number} m"},
        ]
    texts = (message["content"] for seed in SEEDS for message in chat(100, seed))
    prefill = [calls[0], {"role": "assistant", "content": " ".join(islice(texts, 21_000))[:4_000_000]}]

    async def measure(title: str, messages: list[Json]) -> list[str]:
        client, health, waits = Client(ours.url + CHAT), Client(f"{ours.url}/health"), []
        request, start = client.request({"messages": messages, "max_tokens": 1}), time.perf_counter()
        heavy = asyncio.create_task(client.send(request))
        while not heavy.done():
            asked = time.perf_counter()
            await health.send(health.request(None))
            waits.append(time.perf_counter() - asked)
            await asyncio.sleep(0.002)
        heavy.result()
        client.close(), health.close()
        return [
            title,
            f"{len(request) / 1024:,.0f} KiB",
            *map(duration, (time.perf_counter() - start, max(waits))),
        ]

    with stub_engine() as engine, serving(given.slow_template or given.template, "--backend", engine) as ours:
        rate(ours.url + CHAT, chats(1, max_tokens=1))
        rows = [uvloop.run(measure("1,100 calls", calls)), uvloop.run(measure("a prefill", prefill))]
    print_table(["Heavy request", "Size", "It takes", "Longest wait for /health"], rows)


def llama(_: argparse.Namespace, folder: Path) -> None:
    """Beside llama-server's own routes."""

    def row(title: str, route: str, bodies: Any, connections: int, each: int = 1) -> list[str]:
        runs = [
            [each * rate(base + route, bodies(), connections) for base in (ours.url, url)] for _ in range(2)
        ]
        through, direct = map(max, zip(*runs, strict=True))
        return [title, f"{through:,.0f}", f"{direct:,.0f}", f"{through / direct:.2f}x"]

    gguf = models.tiny_gguf(folder / "tiny.gguf", HARBOUR)
    with llama_server(gguf) as url, serving(gguf, "--backend", url) as ours:
        rows = [
            row("`/apply-template`, 22 messages", "/apply-template", lambda: chats(150), 4),
            row("`/apply-template`, 202 messages", "/apply-template", lambda: chats(20, 202), 4),
        ]

    def story() -> list[Json]:
        asked = [{"role": "user", "content": f"Tell a long story about harbour {next(SEEDS)}."}]
        return [{"messages": asked, "max_tokens": 32, "ignore_eos": True, "stream": True}]

    gguf = models.gguf_from_folder(models.smollm2_folder(), folder / "smollm2.gguf")
    with llama_server(gguf) as url, serving(gguf, "--backend", url) as ours:
        rows.append(row("SmolLM2's tokens, streamed", CHAT, story, 1, 32))
    print_table(["A second", "chatplate", "llama-server", "Ratio"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (protocols, latency, stalls, llama)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--template", default=HARBOUR, help="one with tools; by default, a small ChatML one")
    parser.add_argument("--slow-template", help="for the stalls, such as Command R7B's")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for name in arguments.parts or parts:
            parts[name](arguments, Path(scratch))
            print()
