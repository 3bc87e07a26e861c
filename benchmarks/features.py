"""Times each feature on a usual input and on one ten times as large, to show any that grows too fast.

python -m benchmarks.features
"""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import count

import chatplate
from benchmarks import chats
from benchmarks.encode import MODEL
from benchmarks.render import TOKENIZER
from benchmarks.timing import duration, print_table, race
from chatplate.loading import from_text
from tests.support.templates import HARBOUR

Runner = Callable[[], object]
JINJA = chatplate.load(MODEL, template=HARBOUR)
IN_TRANSFORMERS = partial(TOKENIZER.apply_chat_template, chat_template=HARBOUR, tokenize=False)
CALL = '<tool_call>{"name": "look_up_0", "arguments": {"port": "%s"}}</tool_call>'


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


def with_new_tools(size: int, render: Callable[..., object] = JINJA.render) -> Runner:
    """Nothing that is remembered from the last request helps."""
    tools, numbers, messages = chats.tools(size), count(), chats.chat(2)

    def run() -> object:
        for tool in tools:
            tool["function"]["description"] = str(next(numbers))
        return render(messages, tools)

    return run


def in_a_new_order(size: int) -> Runner:
    messages, numbers = chats.chat(size), count()
    return lambda: JINJA.render([{"role": f"r{next(numbers)}", "content": "Hi"}, *messages])


def saying(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def command(*arguments: str, text: str = "") -> Runner:
    program = [sys.executable, "-m", "chatplate", *arguments]
    return partial(subprocess.run, program, input=text.encode(), capture_output=True, check=True)


PROSE = "The tide turns at noon. "
# Each makes a runner for a size, and has its usual size.
FEATURES: dict[str, tuple[Callable[[int], Runner], int]] = {
    "render Jinja: messages": (lambda n: partial(JINJA.render, chats.chat(n)), 22),
    **{
        f"render {target}: messages": (lambda n, t=target: partial(converted(t).render, chats.chat(n)), 22)
        for target in ("ollama", "localai", "jan-parts")
    },
    "render, fitted: messages": (
        lambda n: partial(chatplate.load("gemma").render, saying("Hi") * n + chats.chat(2)),
        22,
    ),
    "render, in a new order: messages": (in_a_new_order, 22),
    "render: tools": (lambda n: partial(JINJA.render, chats.chat(2), chats.tools(n)), 20),
    "render: tools never seen": (with_new_tools, 20),
    "the same in transformers": (lambda n: with_new_tools(n, IN_TRANSFORMERS), 20),
    "render ollama: tools": (
        lambda n: partial(converted("ollama").render, chats.chat(2), chats.tools(n)),
        20,
    ),
    "render: characters": (lambda n: partial(JINJA.render, saying("x" * n)), 100_000),
    "encode: characters": (lambda n: partial(JINJA.encode, saying(PROSE * (n // len(PROSE)))), 100_000),
    "encode with markers: messages": (
        lambda n: partial(JINJA.encode, chats.chat(n) + saying("<|im_end|>")),
        22,
    ),
    "encode with mask: messages": (lambda n: partial(JINJA.encode_with_mask, chats.chat(n)), 22),
    "parse, streamed: characters": (lambda n: streamed(PROSE * (n // len(PROSE))), 100_000),
    "parse a call, streamed: characters": (lambda n: streamed(CALL % ("x" * n)), 100_000),
    "CLI render: messages": (
        lambda n: command("render", "llama3", "-i", "-", text=json.dumps(chats.chat(n))),
        22,
    ),
    **{
        f"CLI {name}: copies of a template": (
            lambda n, a=arguments: command(*a, HARBOUR + ("{% if x %}" + HARBOUR + "{% endif %}") * (n - 1)),
            1,
        )
        for name, arguments in {
            "inspect": ["inspect"],
            "convert": ["convert", "--to", "ollama"],
            "check": ["check"],
        }.items()
    },
}

if __name__ == "__main__":
    rows = []
    for title, (make, size) in FEATURES.items():
        times = race({"usual": make(size), "large": make(10 * size)}, rounds=3, seconds=0.05)
        rows.append(
            [title, f"{size:,}", *map(duration, times.values()), f"{times['large'] / times['usual']:.1f}x"]
        )
    print_table(["Feature: size in", "Usual size", "Time", "At ten times", "Growth"], rows)
