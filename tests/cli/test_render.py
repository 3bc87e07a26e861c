import json
import os
import subprocess
import sys

import pytest

import chatplate
from tests.support.chats import chat
from tests.support.conversations import assistant, user
from tests.support.rendering import SHORT, render
from tests.support.sources import TIDE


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
    assert (
        render(SHORT, "--input", "-", input=b"\xef\xbb\xbf" + json.dumps(body).encode()).stdout == "u:user 0;"
    )


def test_changes_go_to_stderr_and_errors_have_no_traceback():
    fitted = render("gemma", "-u", "1", "-a", "2", "-s", "S", "-u", "3")
    assert "fitted: messages[2]" in fitted.stderr and "fitted" not in fitted.stdout
    assert [render(*arguments).exit_code for arguments in (["typo.jinja", "-u", "x"], ["chatml"])] == [1, 2]


def test_a_data_set_keeps_its_order_and_names_its_bad_rows(tmp_path):
    rows = [json.dumps({"messages": chat("U", str(number))}) for number in range(5000)]
    rows[7] = json.dumps({"conversations": [{"from": "human", "value": "7"}]})
    rows[4000] = "{broken"
    (tmp_path / "data.jsonl").write_text("\r\n".join(rows) + "\r\n\r\n")
    done = render(SHORT, "--input", tmp_path / "data.jsonl", "--jobs", 2)
    assert [json.loads(line)["text"] for line in done.stdout.splitlines()] == [
        f"u:{n};" for n in range(5000) if n != 4000
    ]
    assert done.exit_code == 1 and "line 4001" in done.stderr


def test_tokens_and_masks(smollm2_folder):
    ids, mask = chatplate.load(smollm2_folder).encode_with_mask(chat("UA"))
    arguments = [smollm2_folder, "-u", "user 0", "-a", "assistant 1"]
    assert json.loads(render(*arguments, "--tokens").stdout) == ids
    record = json.loads(render(*arguments, "--mask").stdout)
    assert (record["input_ids"], record["assistant_masks"]) == (ids, mask)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "tools:1 thinking:|u:Q;a:"),
        ({"tool_choice": "none"}, "tools:0 thinking:|u:Q;a:"),
        ({"reasoning_effort": "none"}, "tools:1 thinking:False|u:Q;a:"),
        ({"messages": [user("Q"), assistant("One, ")]}, "tools:1 thinking:|u:Q;a:One, "),
        ({"messages": None, "model": "m", "input": "Q", "tools": None}, "tools:0 thinking:|u:Q;a:"),
    ],
)
def test_a_body_gives_the_prompt_that_the_library_does(fields, expected):
    source = (
        "{{ (tools or []) | tojson }}\ntools:{{ (tools or []) | length }} thinking:{{ enable_thinking }}|"
        + SHORT
    )
    source += "{% if add_generation_prompt %}a:{% endif %}"
    body = {"messages": [user("Q")], "tools": TIDE, **fields}
    printed = render(source, "-i", "-", input=json.dumps(body)).stdout
    assert printed == chatplate.Template(source).render(body) and printed.partition("\n")[2] == expected


def test_options_overrule_a_body_and_messages_follow_it():
    body = json.dumps({"messages": [user("Q"), assistant("A")], "chat_template_kwargs": {"mark": "?"}})
    assert render(SHORT, "-i", "-", "-u", "R", "--var", "mark=!", input=body).stdout == "u:Q!;a:A!;u:R!;"
    assert render(SHORT, "-i", "-", "--no-generation-prompt", input=body).stdout == "u:Q?;a:A?;"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--max-length 5", "needs --tokens or --mask"),
        ("--mask --too-long cut", "needs --max-length"),
        ("--keep id", "are for a data set"),
        ("--column question", "is not NAME=COLUMN"),
        ("--preview -o x", "writes nothing"),
        ("-o x.parquet", "is for a data set"),
    ],
)
def test_options_that_make_no_sense_together(arguments, cause):
    done = render("chatml", "-u", "Hi", *arguments.split())
    assert done.exit_code == 2 and cause in done.stderr
