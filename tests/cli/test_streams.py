"""Commands that are started with a standard stream closed, as by `<&-` or `>&-`."""

import subprocess
import sys

import pytest

from tests.support.servers import program


def run(arguments):
    command = [program("sh"), "-c", f'"$0" -m chatplate {arguments}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "render chatml -u Hi",
        "inspect chatml",
        "templates",
        "check gemma",
        "diff chatml gemma",
        "convert chatml --to jinja",
    ],
)
def test_a_closed_stdout_is_one_error(arguments):
    status, _, errors = run(f"{arguments} >&-")
    assert (status, errors.splitlines()[-1]) == (1, "Error: standard output is closed")
    assert "Traceback" not in errors


def test_a_closed_stdin_is_one_error():
    status, _, errors = run("render chatml -i - <&-")
    assert status == 1
    assert "standard input is closed" in errors and len(errors.splitlines()) == 1


def test_streams_that_are_not_needed_may_be_closed(tmp_path):
    assert run(f"render chatml -u Hi -o {tmp_path}/out <&- >&- 2>&-")[0] == 0
    assert (tmp_path / "out").read_text() == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
