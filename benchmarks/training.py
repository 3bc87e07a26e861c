"""What a mask adds to `encode`, and what `extend` costs as a rollout grows.

python -m benchmarks.training [TEMPLATE.jinja ...]

Each template is run with SmolLM2's tokenizer, and no request is sent twice.
"""

import random
import sys
import time
from collections.abc import Callable
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import chatplate
from benchmarks.chats import data_set_rows, sentence
from benchmarks.timing import duration, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS, ROWS = 5, 200


def each(run: Callable[[Any], object], items: list[Any]) -> float:
    start = time.process_time()
    for item in items:
        run(item)
    return (time.process_time() - start) / len(items)


def masks(template: chatplate.Template) -> list[str]:
    rows = chain.from_iterable(map(data_set_rows, repeat(random.Random(0))))
    runners: list[Callable[[Any], object]] = [
        lambda row: template.encode(row["messages"], row["tools"]),
        lambda row: template.encode_with_mask(row["messages"], row["tools"]),
        lambda row: [sample.mask for sample in template.samples(row["messages"], row["tools"])],
    ]
    rounds = [[each(run, list(islice(rows, ROWS))) for run in runners] for _ in range(ROUNDS)]
    alone, *others = map(min, zip(*rounds, strict=True))
    return [duration(alone), *(f"{other / alone:.2f}x" for other in others)]


def extending(template: chatplate.Template, turns: int) -> float:
    """Less the copying of the ids, which any list that starts with them needs."""
    chance = random.Random(turns)
    chat = [{"role": ("user", "assistant")[n % 2], "content": sentence(chance, 40)} for n in range(2 * turns)]
    prompt = template.encode(chat[:-1])
    reply = template.encode(chat)[len(prompt) : -1]

    def once() -> float:
        new = [[{"role": "user", "content": sentence(chance, 40)}] for _ in range(ROWS)]
        return each(lambda messages: template.extend(prompt, reply, messages), new) - each(
            lambda _: prompt + reply, new
        )

    return min(once() for _ in range(ROUNDS))


if __name__ == "__main__":
    templates = {Path(path).stem: chatplate.load(MODEL, template=path) for path in sys.argv[1:]}
    templates = templates or {"SmolLM2": chatplate.load(MODEL)}
    header = ["Rows with tools", "`encode`", "`encode_with_mask`", "`samples`, with masks"]
    print_table(header, ([name, *masks(template)] for name, template in templates.items()))
    print()
    sizes = (1, 30, 1000)
    print_table(
        ["`extend` after", *(f"{size:,} turns" for size in sizes)],
        ([name, *(duration(extending(one, size)) for size in sizes)] for name, one in templates.items()),
    )
