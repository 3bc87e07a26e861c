"""Real templates that other people wrote, so not part of the project: CHATPLATE_CORPUS names their folder."""

import os
from pathlib import Path

import pytest


def corpus_files(pattern):
    """The corpus files that match, such as "jinja/*.jinja". Skips the test when there is no corpus."""
    folder = os.environ.get("CHATPLATE_CORPUS")
    files = sorted(Path(folder).glob(pattern)) if folder else []
    if not files:
        pytest.skip(f"no {pattern} in a corpus: set CHATPLATE_CORPUS to its folder")
    return files


def corpus_texts(pattern):
    return {path.name: path.read_bytes().decode() for path in corpus_files(pattern)}
