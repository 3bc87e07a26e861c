"""Times the default `render` beside minijinja, sandboxed Jinja2 and transformers.

python -m benchmarks.render FOLDER [--every N] [--parts]

No request is rendered twice, and each renderer gets its own copy, parsed from JSON before the clock starts.
A template counts in a workload if all four give the same prompt for every request.
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import minijinja
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import _compile_jinja_template

import chatplate
from benchmarks import chats
from benchmarks.chats import Json
from benchmarks.timing import duration, print_table
from chatplate.engine import compile_source

Renderer = Callable[[Json], str]
Workload = Callable[[random.Random], Iterator[Json]]
Times = dict[str, list[float]]  # for each renderer, the mean time of a request in each round

WORKLOADS: dict[str, Workload] = {
    "Chats of 1 to 64 messages": chats.varied_chats,
    "An agent's growing history, 12 tools": chats.agent_session,
    "Rows that each have new tools": chats.data_set_rows,
}
PEERS = ("minijinja", "Jinja2", "transformers")
PARTS = ("fit=False", "program")
WARM_UP, ROUNDS = 2, 5

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CONTEXT = {**TOKENS, "documents": None}
TOKENIZER = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)


def _refuse(message: str) -> None:
    raise ValueError(message)


def renderers(source: str, parts: bool) -> dict[str, Renderer]:
    """Each with its template compiled. minijinja needs Python's `tojson` to give the same prompt."""
    rust = minijinja.Environment(
        templates={"chat": source},
        trim_blocks=True,
        lstrip_blocks=True,
        pycompat=True,
        filters={"tojson": partial(json.dumps, ensure_ascii=False)},
        globals={"raise_exception": _refuse, "strftime_now": time.strftime},
    )
    ours, jinja = chatplate.Template(source, special_tokens=TOKENS), _compile_jinja_template(source)
    found: dict[str, Renderer] = {
        "chatplate": lambda body: ours.render(**body),
        "minijinja": lambda body: rust.render_template("chat", **CONTEXT, **body),
    }
    if parts:
        program = compile_source(source, "chat")
        found["fit=False"] = lambda body: ours.render(**body, fit=False)
        found["program"] = lambda body: program.run(CONTEXT | body)
    else:
        found["Jinja2"] = lambda body: jinja.render(CONTEXT | body)
        found["transformers"] = lambda body: TOKENIZER.apply_chat_template(
            body.pop("messages"), **body, chat_template=source, tokenize=False
        )
    return found


def measure(candidates: dict[str, Renderer], workload: Workload, chance: random.Random) -> Times | None:
    """None if one of them fails or gives another prompt, as when the template needs a request fitted."""
    times: Times = {name: [] for name in candidates}
    for _ in range(WARM_UP + ROUNDS):
        texts = [json.dumps(body) for body in workload(chance)]
        expected = None
        for name, render in candidates.items():
            bodies = [json.loads(text) for text in texts]
            start = time.process_time()
            try:
                prompts = [render(body) for body in bodies]
            except Exception:
                return None
            times[name].append((time.process_time() - start) / len(bodies))
            if prompts != (expected := expected or prompts):
                return None
    return {name: rounds[WARM_UP:] for name, rounds in times.items()}


def ratios(results: list[Times], peer: str, ours: str = "chatplate") -> list[float]:
    """How many times as long the peer takes on each template, in its median round."""
    return [median(a / b for a, b in zip(each[peer], each[ours], strict=True)) for each in results]


def row(title: str, results: list[Times], parts: bool) -> list[object]:
    pairs = [("minijinja", ours) for ours in ("chatplate", *PARTS)] if parts else [(peer,) for peer in PEERS]
    means = [f"{geometric_mean(ratios(results, *pair)):.2f}x" for pair in pairs]
    ours = geometric_mean(median(each["chatplate"]) for each in results)
    return [title, len(results), duration(ours), *means, f"{min(ratios(results, 'minijinja')):.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .jinja files")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth file")
    parser.add_argument(
        "--parts",
        action="store_true",
        help="time `fit=False` and the bare program too, beside minijinja only",
    )
    options = parser.parse_args()
    results: dict[str, list[Times]] = {title: [] for title in WORKLOADS}
    for path in sorted(options.folder.glob("*.jinja"))[:: options.every]:
        try:
            candidates = renderers(path.read_text("utf-8"), options.parts)
        except minijinja.TemplateError:
            continue
        for title, workload in WORKLOADS.items():
            if times := measure(candidates, workload, random.Random(f"{path.name} {title}")):
                results[title].append(times)
    columns = ("default", *PARTS) if options.parts else PEERS
    print_table(
        ["Requests", "Templates", "chatplate", *columns, "minijinja, at worst"],
        [row(title, found, options.parts) for title, found in results.items() if found],
    )


if __name__ == "__main__":
    main()
