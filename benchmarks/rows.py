"""Times `render --mask` on a data set beside `datasets.map` with transformers, and measures its memory.

python -m benchmarks.rows FOLDER [--rows N]

FOLDER holds .jinja files. Every row has tools of its own, a call, a result and unseen text. Both
sides use Qwen 2.5's template with SmolLM2's tokenizer, on every core; transformers gets TRL's copy of it, as
it needs generation tags. chatplate's time is the whole command's, start-up and writing included.
transformers' is `map` alone, with the rows already loaded and the tokenizer built.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.chats import data_set_rows
from benchmarks.timing import duration, print_table
from benchmarks.unseen import MODEL, new_tokenizers, texts

OURS, TAGGED = "llamacpp__Qwen-Qwen2.5-7B-Instruct.jinja", "trl__qwen2_5_training.jinja"
ROUNDS = 3


def write_rows(path: Path, count: int, repeating: bool = False) -> Path:
    """With `repeating`, the text starts again when it runs out: that is for measuring memory."""
    chance, unseen = random.Random(0), cycle(texts(240)) if repeating else texts(240)
    with path.open("w") as file:
        for row in islice((row for _ in range(count) for row in data_set_rows(chance)), count):
            for message in row["messages"]:
                message["content"] = "" if "tool_calls" in message else next(unseen)
            print(json.dumps({"messages": row["messages"], "tools": row["tools"]}), file=file)
    return path


def ours(template: Path, rows: Path, output: Path, env: Any) -> tuple[float, float, int]:
    """Seconds on the clock and of the processors, and the largest process's megabytes."""
    from huggingface_hub import snapshot_download, utils

    utils.disable_progress_bars()
    model = snapshot_download(MODEL, allow_patterns=["*.json"], ignore_patterns=["*/*"])
    command = ["render", model, "--template", template, "--input", rows, "--mask", "-o", output, "--force"]
    # A process that is forked from a large one counts that one's memory, so a small one does the measuring.
    measure = (
        "import os, subprocess, sys, time; start = time.perf_counter(); "
        "_, status, used = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0); "
        "print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss); "
        "sys.exit(bool(status))"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-m", "chatplate", *command]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seconds, busy, kilobytes = done.stdout.split()
    return float(seconds), float(busy), int(kilobytes) >> 10


def theirs(template: Path, rows: Path) -> tuple[float, float, Any]:
    import datasets
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL, chat_template=template.read_text("utf-8"))

    def encode(row: dict[str, str]) -> Any:
        body = json.loads(row["json"])
        return tokenizer.apply_chat_template(
            body["messages"], tools=body["tools"], return_assistant_tokens_mask=True
        )

    datasets.disable_progress_bars()
    # As text, since Arrow would give each tool the parameters of all the others.
    data = datasets.Dataset.from_dict({"json": rows.read_text().splitlines()})
    start, busy = time.perf_counter(), sum(os.times()[:4])
    data = data.map(encode, num_proc=os.process_cpu_count(), remove_columns="json")
    return time.perf_counter() - start, sum(os.times()[:4]) - busy, data


def main(corpus: Path, count: int) -> None:
    with TemporaryDirectory() as scratch, new_tokenizers() as new:
        rows, output = write_rows(Path(scratch, "rows.jsonl"), count), Path(scratch, "ids.jsonl")
        # pip compiles what it installs. In a checkout, a first run does that.
        new.pop("PYTHONDONTWRITEBYTECODE", None)
        ours(corpus / OURS, write_rows(Path(scratch, "one.jsonl"), 1), output, new)
        peer, runs = [], {"0.23": [], "1.x": []}
        for _ in range(ROUNDS):  # in turns, so that noise reaches all alike
            *times, expected = theirs(corpus / TAGGED, rows)
            peer.append(times)
            for found, env in zip(runs.values(), (os.environ, new), strict=True):
                found.append(ours(corpus / OURS, rows, output, env))
                with output.open() as file:
                    for line, ids in zip(file, expected[:200]["input_ids"], strict=False):
                        # A sample ends at its stop token, and transformers' text a line break later.
                        assert json.loads(line)["input_ids"] in (ids, ids[:-1])
        base, base_busy = map(median, zip(*peer, strict=True))
        table = [["`datasets.map`, transformers", f"{count:,}", duration(base), duration(base_busy), ""]]
        for release, found in runs.items():
            seconds, busy, memory = map(median, zip(*found, strict=True))
            times = [
                f"{duration(own)} ({other / own:.1f}x)" for own, other in ((seconds, base), (busy, base_busy))
            ]
            table.append([f"chatplate, `tokenizers` {release}", f"{count:,}", *times, f"{memory} MB"])
        seconds, busy, memory = ours(corpus / OURS, write_rows(rows, 3 * count, True), output, new)
        table.append(["The same", f"{3 * count:,}", duration(seconds), duration(busy), f"{memory} MB"])
    print_table(["Ids and masks", "Rows", "Time", "Processor time", "Largest process"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=16_000)
    arguments = parser.parse_args()
    main(arguments.folder, arguments.rows)
