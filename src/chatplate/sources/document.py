"""A text file from anywhere."""

from pathlib import Path
from typing import NamedTuple

MAX_DOCUMENT_BYTES = 16 << 20


class Document(NamedTuple):
    """A template or a config, in a dialect that is not known yet."""

    text: str
    name: str
    path: Path | None = None  # set only for a local file: the files that it names are looked for beside it
    remote: bool = False  # from the network, so it has no say over what is read on this machine
