"""Times each feature through the library, the CLI and HTTP, at a usual size and at ten times that.

python -m benchmarks.features

Each input is new, and is made before the clock starts. The HTTP rows have a stub for an engine.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from statistics import median
from typing import Any

import chatplate
from benchmarks import chats
from benchmarks.chats import Json
from benchmarks.encode import MODEL
from benchmarks.serve import history, stub_engine
from benchmarks.timing import duration, print_table
from chatplate.loading import from_text
from tests.support.bodies import PROTOCOLS
from tests.support.serving import ask, serving
from tests.support.templates import HARBOUR

Runner = Callable[[], object]
Feature = tuple[str, int, Callable[[int], Runner]]  # its title, its usual size, and a new job of a size

SEEDS = count()
JINJA = chatplate.load(MODEL, template=HARBOUR)
NO_TOOLS = chatplate.load(MODEL)
CALL = '<tool_call>{"name": "look_up_0", "arguments": {"port": "%s"}}</tool_call>'


def chat(length: int) -> list[Json]:
    return chats.chat(length, next(SEEDS))


def prose(characters: int) -> str:
    return chats.sentence(random.Random(next(SEEDS)), characters // 5)


def agent(kilobytes: int) -> Json:
    return history(1000 * kilobytes + 8000)


def template_text(copies: int) -> str:
    return f"{{# {next(SEEDS)} #}}{HARBOUR}" + ("{% if x %}" + HARBOUR + "{% endif %}") * (copies - 1)


@cache
def converted(target: str) -> chatplate.Template:
    return from_text(chatplate.convert(JINJA, target, lossy=True).text)


def streamed(reply: str) -> Runner:
    pieces, tools = [reply[start : start + 4] for start in range(0, len(reply), 4)], chats.tools(1)

    def run() -> None:
        parser = JINJA.parser("<|im_start|>assistant\n", tools)
        for piece in pieces:
            parser.feed(piece)
        parser.finish()

    return run


def trained(body: Json) -> Runner:
    return lambda: [sample.mask for sample in JINJA.samples(body)]


def extended(length: int) -> Runner:
    reply = [*JINJA.encode(chat(2))[-20:-8], *JINJA.stop_ids]
    return partial(JINJA.extend, JINJA.encode(chat(length)), reply, chat(2)[1:])


def command(*arguments: str, text: str = "") -> Runner:
    program = [sys.executable, "-m", "chatplate", *arguments]
    return partial(subprocess.run, program, input=text.encode(), capture_output=True)


def rows(number: int) -> str:
    return "".join(json.dumps({"messages": chat(5)}) + "\n" for _ in range(number))


def library() -> Iterator[Feature]:
    yield "render: messages", 22, lambda n: partial(JINJA.render, chat(n))
    for target in ("ollama", "localai"):
        yield f"render, {target}: messages", 22, lambda n, t=target: partial(converted(t).render, chat(n))
    gemma = chatplate.load("gemma")
    yield "render, fitted: messages", 22, lambda n: partial(gemma.render, chat(2)[1:] + chat(n))
    yield "render an agent's request: KB", 20, lambda n: partial(JINJA.render, agent(n))
    yield "the same, tools as text: KB", 20, lambda n: partial(NO_TOOLS.render, agent(n))
    yield "the same, ollama: KB", 20, lambda n: partial(converted("ollama").render, agent(n))
    yield "encode: messages", 22, lambda n: partial(JINJA.encode, chat(n))
    marker = {"role": "user", "content": "<|im_end|>"}
    yield "encode with a marker: messages", 22, lambda n: partial(JINJA.encode, [*chat(n), marker])
    yield "samples of an agent's request: KB", 20, lambda n: trained(agent(n))
    yield "extend: messages", 22, extended
    yield "parse prose, streamed: characters", 10_000, lambda n: streamed(prose(n))
    yield "parse a call, streamed: characters", 10_000, lambda n: streamed(CALL % prose(n))
    for job in (chatplate.check, chatplate.fix):
        yield (
            f"{job.__name__}: copies of a template",
            1,
            lambda n, j=job: partial(j, from_text(template_text(n))),
        )


def cli() -> Iterator[Feature]:
    yield "render: messages", 22, lambda n: command("render", "llama3", "-i", "-", text=json.dumps(chat(n)))
    masks = "render", MODEL, "--jsonl", "--mask", "-i", "-"
    yield "render --mask: rows", 500, lambda n: command(*masks, text=rows(n))
    for name in ("inspect", "check", "fix", "diff chatml", "convert --to ollama"):
        yield f"{name}: copies of a template", 1, lambda n, c=name: command(*c.split(), template_text(n))


def http(server: Any) -> Iterator[Feature]:
    for route, written in PROTOCOLS.items():
        yield (
            f"{route}: KB",
            20,
            lambda n, r=route, w=written: partial(ask, server, r, json.dumps(w(agent(n))).encode()),
        )


def seconds(make: Callable[[int], Runner], size: int) -> float:
    """The median of at least three runs, after one to warm up."""
    times: list[float] = []
    while len(times) < 4 or (sum(times[1:]) < 0.2 and len(times) < 40):
        run = make(size)
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
        assert getattr(result, "status", 200) == 200 and b"Error" not in getattr(result, "stderr", b""), (
            result
        )
    return median(times[1:])


def main() -> None:
    table = []
    with stub_engine() as engine, serving(HARBOUR, "--backend", engine) as server:
        for interface, features in {"Library": library(), "CLI": cli(), "HTTP": http(server)}.items():
            for title, size, make in features:
                usual, large = seconds(make, size), seconds(make, 10 * size)
                table.append(
                    [interface, title, f"{size:,}", duration(usual), duration(large), f"{large / usual:.1f}x"]
                )
    print_table(["Through", "Feature: size in", "Usual size", "Time", "At ten times", "Growth"], table)


if __name__ == "__main__":
    main()
