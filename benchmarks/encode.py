"""Times `encode` beside transformers, or sends a million rows through the CLI.

python -m benchmarks.encode [rows]
"""

import json
import resource
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import PreTrainedTokenizerFast

import chatplate
from benchmarks.timing import duration, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Chat = list[dict[str, Any]]


def chats(count: int, length: int, skip: int = 0) -> list[Chat]:
    """Real prose and code that neither side has seen: Python's own library, 400 characters to a message."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = " ".join(" ".join(path.read_text("utf-8").split()) for path in paths)[skip:]
    text = text.replace("<filename>", "filename")  # a control token, which only chatplate keeps as text
    texts = iter(text[start : start + 400] for start in range(0, len(text), 400))
    return [
        [{"role": ("user", "assistant")[n % 2], "content": next(texts)} for n in range(length)]
        for _ in range(count)
    ]


def once(encode: Callable[[Chat], list[int]], requests: list[Chat]) -> tuple[float, list[list[int]]]:
    encode([{"role": "user", "content": "Hi"}])
    start = time.perf_counter()
    results = list(map(encode, requests))
    return (time.perf_counter() - start) / len(requests), results


def transformers_encoder() -> Callable[[Chat], list[int]]:
    # AutoTokenizer would swap this model's pre-tokenizer for GPT-2's.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL, model_max_length=1 << 30)
    return lambda chat: tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def compare() -> None:
    workloads = {
        "a chat growing to 100 messages": [chats(1, 100)[0][:length] for length in range(1, 101, 2)],
        "unseen text, 3 messages": chats(1000, 3, skip=50_000),
        "unseen text, 31 messages": chats(100, 31, skip=2_000_000),
    }
    rows = []
    for title, requests in workloads.items():
        # Each round starts anew, so that no cache has seen the text.
        rounds = [
            (once(chatplate.load(MODEL).encode, requests), once(transformers_encoder(), requests))
            for _ in range(5)
        ]
        (ours, ids), (other, expected) = map(min, zip(*rounds, strict=True))
        assert ids == expected
        rows.append([title, duration(ours), f"{other / ours:.1f}x"])
    print_table(["`encode`", "Each request", "Over transformers"], rows)


def stream(folder: Path) -> None:
    rows = []
    for count in (100_000, 1_000_000):
        with (folder / "rows.jsonl").open("w") as file:
            file.writelines(
                json.dumps([{"role": "user", "content": f"Question {n}"}]) + "\n" for n in range(count)
            )
        start = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "chatplate",
            "render",
            "llama3",
            "--input",
            str(folder / "rows.jsonl"),
        ]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        rows.append([f"{count:,}", duration(time.perf_counter() - start), f"{peak} MB"])
    print_table(["Rows", "Time", "Largest process"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        with TemporaryDirectory() as scratch:
            stream(Path(scratch))
    else:
        compare()
