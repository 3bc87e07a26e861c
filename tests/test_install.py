"""The package as a stranger gets it: in a new environment, outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import program

ROOT = Path(__file__).parents[1]


def run(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a program of an environment into which pip has built and installed the wheel."""
    folder = tmp_path_factory.mktemp("stranger")
    run(sys.executable, "-m", "venv", folder).check_returncode()
    done = run(folder / "bin/pip", "install", "--no-compile", ROOT)
    if "No matching distribution" in done.stderr:
        pytest.skip("pip cannot reach a package index")
    assert done.returncode == 0, done.stderr
    return lambda name, *arguments: run(folder / "bin" / name, *arguments, cwd=folder)


def test_the_readmes_command_prints_the_prompt(installed, smollm2_folder):
    command = re.search(r"pip install \. && (.*)", (ROOT / "README.md").read_text("utf-8"))[1]
    done = installed(*shlex.split(command))
    assert done.stdout.endswith("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"), done.stderr


def test_every_file_of_the_package_is_installed(installed):
    home = Path(installed("python", "-c", "import chatplate; print(chatplate.__path__[0])").stdout.strip())
    tracked = run(program("git"), "ls-files", cwd=ROOT / "src/chatplate").stdout.split()
    assert not home.is_relative_to(ROOT)
    assert [name for name in {*tracked, "playground/page/index.html"} if not (home / name).exists()] == []


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("serve", "serve chatml"),
        ("kube", "controller"),
        ("kube", "render cm://name -u Hi"),
        ("s3", "render s3://bucket/key -u Hi"),
    ],
)
def test_a_missing_extra_gives_the_install_command(installed, extra, arguments):
    done = installed("chatplate", *arguments.split())
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "pip install" in done.stderr and f"[{extra}]" in done.stderr
