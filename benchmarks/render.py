"""Times the default `render` beside minijinja, sandboxed Jinja2 and transformers.

python -m benchmarks.render FOLDER [EVERY]    # on each .jinja file in FOLDER, or on every EVERYth
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import minijinja
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

import chatplate
from benchmarks import chats
from benchmarks.timing import duration, print_table, race

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
WORKLOADS: dict[str, dict[str, Any]] = {
    "2 messages": {"messages": chats.chat(2), "tools": None},
    "22 messages": {"messages": chats.chat(22), "tools": None},
    "202 messages": {"messages": chats.chat(202), "tools": None},
    "10 calls, 12 tools": {"messages": chats.tool_chat(10), "tools": chats.tools(12)},
}
PEERS = ("minijinja", "Jinja2", "transformers")
Runner = Callable[[], object]

TOKENIZER = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)


def _refuse(message: str) -> None:
    raise ValueError(message)


def runners(source: str, request: dict[str, Any]) -> dict[str, Runner]:
    """Each with its template compiled. minijinja needs Python's `tojson` to give the same prompt."""
    rust = minijinja.Environment(
        templates={"chat": source},
        trim_blocks=True,
        lstrip_blocks=True,
        pycompat=True,
        filters={"tojson": partial(json.dumps, ensure_ascii=False)},
        globals={"raise_exception": _refuse, "strftime_now": time.strftime},
    )
    context = {**TOKENS, **request, "documents": None, "add_generation_prompt": True}
    return {
        "chatplate": partial(chatplate.Template(source, special_tokens=TOKENS).render, *request.values()),
        "minijinja": partial(rust.render_template, "chat", **context),
        "Jinja2": partial(_compile_jinja_template(source).render, context),
        "transformers": partial(
            TOKENIZER.apply_chat_template,
            request["messages"],
            request["tools"],
            chat_template=source,
            add_generation_prompt=True,
            tokenize=False,
        ),
    }


def times(source: str, request: dict[str, Any]) -> dict[str, float]:
    """For those that give transformers' prompt: none, if this template's chat needs fitting."""
    try:
        candidates = runners(source, request)
    except minijinja.TemplateError:
        return {}
    prompts = {name: _prompt(run) for name, run in candidates.items()}
    if prompts["transformers"] is None or len(set(prompts.values())) > 1:
        return {}
    return race(candidates, rounds=5, seconds=0.002)


def _prompt(run: Runner) -> object:
    try:
        return run()
    except Exception:
        return None


def row(title: str, results: dict[str, dict[str, float]]) -> list[object]:
    def ratios(peer: str) -> list[float]:
        return [each[peer] / each["chatplate"] for each in results.values()]

    ours = geometric_mean(each["chatplate"] for each in results.values())
    means = [f"{geometric_mean(ratios(peer)):.1f}x" for peer in PEERS]
    return [title, len(results), duration(ours), *means, f"{min(ratios('Jinja2')):.1f}x"]


def compile_ratio(sources: list[str]) -> float:
    environment = _compile_jinja_template("").environment
    best = race(
        {
            "chatplate": lambda: [chatplate.Template(source) for source in sources],
            "Jinja2": lambda: [environment.from_string(source) for source in sources],
        },
        rounds=1,
    )
    return best["chatplate"] / best["Jinja2"]


def main(folder: str, every: str = "1") -> None:
    sources = {
        path.name: path.read_text("utf-8") for path in sorted(Path(folder).glob("*.jinja"))[:: int(every)]
    }
    rows = []
    for title, request in WORKLOADS.items():
        results = {name: timed for name, source in sources.items() if (timed := times(source, request))}
        rows += [row(title, results)] if results else []
    print_table(["Chat", "Templates", "chatplate", *PEERS, "Jinja2, at worst"], rows)
    print(f"\nCompiling takes {compile_ratio(list(sources.values())):.2f}x Jinja2's time.")


if __name__ == "__main__":
    main(*sys.argv[1:])
