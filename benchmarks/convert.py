"""Times a conversion with its proof, and a check, against Jinja2's compiling of the same template.

python -m benchmarks.convert FOLDER [N]    # every Nth file
"""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

from transformers.utils.chat_template_utils import _compile_jinja_template

import chatplate
from benchmarks.render import TOKENS
from benchmarks.timing import duration, print_table, race


def converter(source: str, target: str) -> Callable[[], None]:
    """From the text each time, so that compiling and probing count too."""

    def run() -> None:
        with suppress(chatplate.Error):
            chatplate.convert(chatplate.Template(source, special_tokens=TOKENS), target)

    return run


def main(folder: str, every: str = "1") -> None:
    paths = sorted(Path(folder).glob("*.jinja"))[:: int(every)]
    environment = _compile_jinja_template("").environment
    targets = ("ollama", "localai", "jan", "jan-parts")
    times = [
        race(
            {"Jinja2": lambda s=source: environment.from_string(s)}
            | {t: converter(source, t) for t in targets},
            rounds=1,
            seconds=0,
        )
        for source in (path.read_text("utf-8") for path in paths)
    ]
    rows = [
        [
            t,
            duration(median(each[t] for each in times)),
            f"{median(each[t] / each['Jinja2'] for each in times):.1f}x",
        ]
        for t in targets
    ]
    print_table(["Target", "Median", "Of Jinja2's compiling"], rows)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "chatplate", "check", "--json", *paths], capture_output=True)
    took = time.perf_counter() - start
    ratio = took / sum(each["Jinja2"] for each in times)
    print(f"\nOne check of all {len(paths)} takes {duration(took)}, {ratio:.1f}x Jinja2's compiling.")


if __name__ == "__main__":
    main(*sys.argv[1:])
