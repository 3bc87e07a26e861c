import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from chatplate.cli import main
from tests.support.sources import labelled, write_files
from tests.support.templates import HARBOUR

PROGRAM = [sys.executable, "-m", "chatplate", "inspect"]
HOSTILE = "\x1b]0;title\x07\x9b31m\u202e[/bold]"


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)], color=True, catch_exceptions=False)


def test_every_copy_is_shown_and_those_that_disagree_are_marked(tmp_path):
    files = {
        "chat_template.jinja": labelled("same") + "\n",
        "tokenizer_config.json": {"chat_template": labelled("same"), "eos_token": "</s>"},
        "chat_template.json": {"chat_template": labelled("other")},
    }
    facts = json.loads(inspect(write_files(tmp_path, files), "--json").stdout)
    assert [(copy["place"], copy["used"], copy["differs"]) for copy in facts["copies"]] == [
        ("chat_template.jinja", True, False),
        ("tokenizer_config.json", False, False),
        ("chat_template.json", False, True),
    ]
    assert facts["copies_disagree"]
    assert facts["model"]["special_tokens"] == {"eos_token": "</s>"}
    [marked] = [line for line in inspect(tmp_path).stdout.splitlines() if "DIFFERS" in line]
    assert "chat_template.json" in marked


def test_the_table_has_all_that_probing_found():
    facts, table = json.loads(inspect("chatml", "--json").stdout), inspect("chatml", "--all").stdout
    assert (facts["format"]["family"], facts["stop"]) == ("chatml", ["<|im_end|>"])
    assert all(f"\n  {key.replace('_', ' ')}" in table for key in facts["format"])
    assert r'"<|im_start|>user\n"' in table


def test_it_leads_with_what_a_person_asks():
    lines = [" ".join(line.split()) for line in inspect(HARBOUR).stdout.splitlines()]
    assert lines[2:9] == [
        "Family chatml",
        "System messages yes; the default is `You keep a harbour.`",
        'Tools yes; a call is `<tool_call>{"name": "tide", "arguments": {"port": "Oslo"}}</tool_call>`',
        "Reasoning yes, from `<think>` to `</think>`; enable_thinking=false turns it off",
        "Images no",
        "Stop strings `<|im_end|>`",
        "Variables enable_thinking",
    ]
    assert lines[-3:] == ["<|im_start|>user", "Bye<|im_end|>", "<|im_start|>assistant"]


def test_a_fallback_says_why(tmp_path):
    result = inspect(write_files(tmp_path, {"chat_template.jinja": "{% if %}"}))
    assert result.exit_code == 0
    assert "unusable chat template (chat_template.jinja, line 1" in result.stdout
    assert result.stderr.count("error:") == 1


@pytest.mark.parametrize("flags", [[], ["--all"], ["--json"], ["--strict"], ["--template", "missing"]])
@pytest.mark.parametrize("template", [labelled(HOSTILE), f"{{{{ raise_exception('{HOSTILE}') }}}}"])
def test_a_models_text_never_controls_the_terminal(tmp_path, template, flags):
    named = [{"name": name, "template": template} for name in ("default", HOSTILE)]
    settings = {"chat_template": named, "eos_token": HOSTILE, f"{HOSTILE}_token": "x"}
    output = inspect(write_files(tmp_path, {"tokenizer_config.json": settings}), *flags).output
    assert output.replace("\n", "").isprintable()
    assert "[/bold]" in output


@pytest.mark.parametrize(
    ("arguments", "status"), [(["typo.jinja"], 1), ([], 2), (["chatml", "--from", "x"], 2), (["--nope"], 2)]
)
def test_exit_statuses(arguments, status):
    result = inspect(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert "Error: " in result.stderr


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run([*PROGRAM, "chatml"], stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ctrl_c_is_quiet(tmp_path):
    os.mkfifo(tmp_path / "slow")
    process = subprocess.Popen(
        [*PROGRAM, tmp_path / "slow"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    with open(tmp_path / "slow", "wb"):  # opens once the command is reading
        process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 130)
