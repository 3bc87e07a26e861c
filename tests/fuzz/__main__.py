"""python -m tests.fuzz TARGET [libFuzzer's options]"""

import logging
import sys

import atheris

# Most of the package is imported on first use, so the search runs inside this too.
with atheris.instrument_imports(include=["chatplate"]):
    from tests.fuzz.targets import TARGETS

    logging.disable()
    atheris.Setup([sys.argv[0], *sys.argv[2:]], TARGETS[sys.argv[1]])
    atheris.Fuzz()
