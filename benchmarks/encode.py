"""Times `encode` beside transformers, with both generations of `tokenizers`.

python -m benchmarks.encode

Each contender runs in a process of its own, and is timed by the processor time of all its threads. Every
round has new text, and all must give the same ids.
"""

import json
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from benchmarks.timing import duration, print_table
from benchmarks.unseen import MODEL, new_tokenizers, texts

Chat = list[dict[str, Any]]
ROUNDS = 7


def workloads(unseen: Iterator[str]) -> dict[str, list[Chat]]:
    def chat(length: int) -> Chat:
        return [{"role": ("user", "assistant")[n % 2], "content": next(unseen)} for n in range(length)]

    longest = chat(100)
    return {
        "Unseen text, 3 messages": [chat(3) for _ in range(300)],
        "Unseen text, 31 messages": [chat(31) for _ in range(30)],
        "A chat growing to 99 messages": [longest[:length] for length in range(1, 100, 2)],
    }


def encoder(name: str) -> Callable[[Chat], list[int]]:
    if name == "chatplate":
        import chatplate

        return chatplate.load(MODEL).encode
    from transformers import PreTrainedTokenizerFast

    # AutoTokenizer would swap this model's pre-tokenizer for GPT-2's.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL, model_max_length=1 << 30)
    return lambda chat: tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def contend(name: str) -> None:
    """Runs a round for each line that it is sent, and prints each workload's time and its ids' checksum."""
    encode, unseen = encoder(name), texts(400)
    encode([{"role": "user", "content": "Hi"}])
    for _ in sys.stdin:
        results = {}
        for title, chats in workloads(unseen).items():
            seconds, checksum = 0.0, 0
            for chat in chats:
                start = time.process_time()
                ids = encode(chat)
                seconds += time.process_time() - start
                checksum = zlib.crc32(repr(ids).encode(), checksum)
            results[title] = seconds / len(chats), checksum
        print(json.dumps(results), flush=True)


def compare() -> None:
    with new_tokenizers() as new:
        contenders = [
            start("transformers", os.environ),
            start("chatplate", new),
            start("chatplate", os.environ),
        ]
        rounds = [[one_round(contender) for contender in contenders] for _ in range(ROUNDS)]
        for contender in contenders:
            contender.communicate()
    rows = []
    for title in rounds[0][0]:
        assert all(len({results[title][1] for results in one}) == 1 for one in rounds), "the ids differ"
        theirs, *ours = (median(one[index][title][0] for one in rounds) for index in range(3))
        rows.append([title, duration(theirs), *(f"{duration(t)} ({theirs / t:.1f}x)" for t in ours)])
    print_table(["`encode`", "transformers", "With `tokenizers` 1.x", "With 0.23"], rows)


def start(name: str, env: Any) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "benchmarks.encode", name]
    env = {**env, "TOKENIZERS_PARALLELISM": "false"}
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def one_round(contender: Any) -> Any:
    print(file=contender.stdin, flush=True)
    return json.loads(contender.stdout.readline())


if __name__ == "__main__":
    contend(sys.argv[1]) if sys.argv[1:] else compare()
