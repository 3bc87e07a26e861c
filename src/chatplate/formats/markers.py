"""Cuts a template's own text into markers and words, so that no boundary falls inside one."""

import re
from os.path import commonprefix

# A slot, or something spelled like a control token.
MARKER = re.compile(r"\{\{[^{}]+\}\}|<[^<>\s]{1,60}>|\[[^\[\]\s]{2,60}\]")
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)


def shared_start(*texts: str) -> str:
    return "".join(commonprefix([_ATOM.findall(text) for text in texts]))


def shared_end(*texts: str) -> str:
    return "".join(reversed(commonprefix([_ATOM.findall(text)[::-1] for text in texts])))
