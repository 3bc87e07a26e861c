"""What the tokenizing benchmarks share: text that nothing has seen, and `tokenizers` 1.x."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import chatplate.sources.hub  # noqa: F401  (it bounds the Hub client's timeout, for transformers too)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def texts(length: int) -> Iterator[str]:
    """Real prose and code, from Python's own library and then pandas. No stretch is given twice."""
    root, pandas = Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("purelib"), "pandas")
    for path in [*sorted(root.glob("*.py")), *sorted(root.glob("*/*.py")), *sorted(pandas.rglob("*.py"))]:
        text = " ".join(path.read_text("utf-8", "ignore").split())
        text = text.replace("<filename>", "filename")  # a control token, which only chatplate keeps as text
        yield from (text[start : start + length].strip() for start in range(0, len(text) - length, length))


@contextmanager
def new_tokenizers() -> Iterator[dict[str, str]]:
    """The environment for a process that has 1.x in place of the 0.23 that transformers requires."""
    with TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, "tokenizers>=1,<2"], check=True, capture_output=True)
        paths = filter(None, (folder, os.environ.get("PYTHONPATH")))
        yield {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
