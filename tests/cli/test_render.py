import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

import chatplate
from chatplate.cli import main
from tests.support.chats import chat

SHORT = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ mark }};{% endfor %}"


def run(*arguments, **options):
    return CliRunner().invoke(main, ["render", *map(str, arguments)], **options)


def test_piped_output_is_the_prompts_bytes_in_the_order_given():
    command = [
        sys.executable,
        "-m",
        "chatplate",
        "render",
        SHORT,
        "-u",
        "é\r\n",
        "-a",
        "A",
        "-u",
        "2",
        "--var",
        "mark=!",
    ]
    assert subprocess.run(command, capture_output=True, check=True).stdout == "u:é\r\n!;a:A!;u:2!;".encode()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_colours_and_line_ends():
    ours, theirs = os.openpty()
    subprocess.run(
        [sys.executable, "-m", "chatplate", "render", "chatml", "-u", "Hi\x1b"], stdout=theirs, check=True
    )
    shown = os.read(ours, 4096).decode()
    assert "\x1b[35m\x1b[1m<|im_start|>" in shown and "↵" in shown and "\\x1b" in shown


@pytest.mark.parametrize("body", [chat("U"), {"model": "m", "messages": chat("U")}])
def test_input_is_a_list_or_a_request(body):
    assert run(SHORT, "--input", "-", input=b"\xef\xbb\xbf" + json.dumps(body).encode()).stdout == "u:user 0;"


def test_changes_go_to_stderr_and_errors_have_no_traceback():
    fitted = run("gemma", "-u", "1", "-a", "2", "-s", "S", "-u", "3")
    assert "fitted: messages[2]" in fitted.stderr and "fitted" not in fitted.stdout
    assert [run(*arguments).exit_code for arguments in (["typo.jinja", "-u", "x"], ["chatml"])] == [1, 2]


def test_a_data_set_keeps_its_order_and_names_its_bad_rows(tmp_path):
    rows = [json.dumps({"messages": chat("U", str(number))}) for number in range(5000)]
    rows[7] = json.dumps({"conversations": [{"from": "human", "value": "7"}]})
    rows[4000] = "{broken"
    (tmp_path / "data.jsonl").write_text("\r\n".join(rows) + "\r\n\r\n")
    done = run(SHORT, "--input", tmp_path / "data.jsonl", "--jobs", 2)
    assert [json.loads(line)["text"] for line in done.stdout.splitlines()] == [
        f"u:{n};" for n in range(5000) if n != 4000
    ]
    assert done.exit_code == 1 and "line 4001" in done.stderr


def test_tokens_and_masks(smollm2_folder):
    ids, mask = chatplate.load(smollm2_folder).encode_with_mask(chat("UA"))
    arguments = [smollm2_folder, "-u", "user 0", "-a", "assistant 1"]
    assert json.loads(run(*arguments, "--tokens").stdout) == ids
    assert json.loads(run(*arguments, "--mask").stdout) == {"input_ids": ids, "assistant_masks": mask}
