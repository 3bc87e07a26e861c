"""Data as people save it. Each form must give the rows that the clean file does."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from compression import zstd
from pathlib import Path

import datasets
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatplate.datasets import reading
from tests.support.rendering import SHORT, records, render, write_lines

TEXTS = ["é 潮", "two\nlines\u2028here\x85", '"[{,}]"']
ROWS = [{"messages": [{"role": "user", "content": text}]} for text in TEXTS]
EXPECTED = [{"text": f"u:{text};"} for text in TEXTS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
FORMS = {
    "lines": LINES.encode(),
    "no last line end": LINES.rstrip().encode(),
    "CRLF and a BOM": LINES.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": LINES.replace("\n", "\r").encode(),
    "blank lines": ("\n \n" + LINES.replace("\n", "\n\n")).encode(),
    "PowerShell": LINES.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + LINES).encode("utf-16-be"),
    "files joined": b"".join(line.encode("utf-8-sig") + b"\n" for line in LINES.split("\n")[:-1]),
    "gzip": gzip.compress(LINES.encode()),
    "gzip of UTF-16": gzip.compress(LINES.encode("utf-16")),
    "zstd, in two frames": zstd.compress(LINES.encode()[:70]) + zstd.compress(LINES.encode()[70:]),
    "an array": json.dumps(ROWS).encode(),
    "an indented array": json.dumps(ROWS, indent=2).encode("utf-16"),
    "an array, gzipped": gzip.compress(json.dumps(ROWS).encode()),
    "an array of lists": json.dumps([row["messages"] for row in ROWS]).encode(),
    "lines of lists": "\n".join(json.dumps(row["messages"]) for row in ROWS).encode(),
    "as jq writes": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
}


@pytest.mark.parametrize("name", ["data.jsonl", "data.json", "-"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_under_any_name(form, name, tmp_path):
    (path := tmp_path / name).write_bytes(FORMS[form])
    assert records(SHORT, "-i", "-" if name == "-" else path, input=FORMS[form]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_request_a_template_and_tools_in_each_encoding(encoding, tmp_path):
    files = {
        "r.json": json.dumps(ROWS[0], indent=1, ensure_ascii=False),
        "t.jinja": "{{ tools[0].name }}\n" + SHORT,
    }
    for name, text in {**files, "tools.json": '[{"name": "é"}]'}.items():
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    done = render(
        tmp_path / "t.jinja", "-i", tmp_path / "r.json", "--tools", tmp_path / "tools.json", "--no-fit"
    )
    assert done.stdout == "é\nu:é 潮;"


@settings(max_examples=60)
@given(
    st.lists(st.text(st.characters(exclude_categories=["Cs"]), max_size=30), min_size=2, max_size=6),
    st.sampled_from([None, 0, 2]),
    st.booleans(),
    st.integers(1, 40),
)
def test_no_edge_of_the_window_matters(tmp_path_factory, texts, indent, as_array, window):
    rows = [{"prompt": text, "n": [1e-5, True, None, -12]} for text in texts]
    text = (
        json.dumps(rows, indent=indent) if as_array else "\n".join(json.dumps(r, indent=indent) for r in rows)
    )
    (path := tmp_path_factory.getbasetemp() / "window.json").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "BATCH_SIZE", window)
        with reading.open_input(str(path)) as opened:
            read = [(n, json.loads(row)) for batch in opened.batches for n, row in batch.rows()]
    assert read == list(enumerate(rows, 1))


def tool_row(name, **parameters):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameters}}
    call = {"type": "function", "function": {"name": name, "arguments": parameters}}
    return {
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
        ],
        "tools": [{"type": "function", "function": {"name": name, "parameters": schema}}],
    }


@pytest.mark.parametrize("writer", ["structs", "JSON text", "datasets"])
def test_parquet_gives_no_row_the_keys_of_another(writer, tmp_path):
    rows, path = [tool_row("tide", port="Oslo"), tool_row("wind", coast="west")], tmp_path / "data.parquet"
    if writer == "datasets":
        features = datasets.Features(dict.fromkeys(rows[0], datasets.List(datasets.Json())))
        datasets.Dataset.from_list(rows, features).to_parquet(path)
    else:
        texts = [{key: json.dumps(value) for key, value in row.items()} for row in rows]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows if writer == "structs" else texts), path)
    template = "{{ tools[0].function.parameters.properties | list }}"
    template += "{{ messages[1].tool_calls[0].function.arguments }}"
    assert records(template + SHORT, "-i", path, "--no-fit") == [
        {"text": "['port']{'port': 'Oslo'}u:Hi;a:;"},
        {"text": "['coast']{'coast': 'west'}u:Hi;a:;"},
    ]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.jsonl", b"\n", "a.jsonl has no rows"),
        ("a.json", b" ", "a.json is empty"),
        (
            "a.json",
            b'{"messages": [\n{"role" "user"}]}',
            "Expecting ':' delimiter (line 2, at '\"user\"}]}')",
        ),
        ("a.json", FORMS["an array"][:-1], "the array is never closed"),
        ("a.json", FORMS["an array"][:-9], "a.json is not valid JSON"),
        ("a.json", FORMS["an array"] * 2, "there is more after the array"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", b'{"messages": [{"role": "user", "content": "\xe9"}]}', "a.json is not valid UTF-8"),
        ("a.jsonl.gz", FORMS["gzip"][:-12], "Compressed file ended"),
        ("a.jsonl", LINES.encode("utf-16")[:-1], "truncated data"),
        ("a.parquet", b"PAR1 and no more", "is not a whole Parquet file"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("a.jsonl.zst", FORMS["zstd, in two frames"][:-3], "Compressed file ended"),
        ("a.jsonl.zst", b"\x28\xb5\x2f\xfd" + b"\xff" * 20, "cannot read"),
        ("a.jsonl.xz", b"\xfd7zXZ\0", "compressed with xz"),
        ("a.csv", b"prompt,completion\n", "only JSON, JSON Lines and Parquet"),
        ("a.jsonl", b'{"question": "Hi"}', "(it has 'question'): name yours with --column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_one_error_and_no_output(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    done = render(SHORT, "-i", tmp_path / name, "-o", tmp_path / "out")
    assert done.exit_code == 1 and cause in done.stderr
    assert os.listdir(tmp_path) == [name]


def test_a_bad_line_spoils_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROW_CHARACTERS", 1 << 19)
    good = FORMS["lines"].split(b"\n")[0]
    bad = [b"{broken", b'{"prompt": "\xe9"}', b'{"prompt": "\\ud800"}', b"7", b'"' + b"x" * (2 << 20) + b'"']
    (path := tmp_path / "a.jsonl").write_bytes(b"\n".join(line for one in bad for line in (one, good)))
    done = render(SHORT, "-i", path, "-j", 1)
    assert [json.loads(line) for line in done.stdout.splitlines()] == EXPECTED[:1] * 5
    causes = ["not valid JSON", "not valid UTF-8", "lone surrogate", "not a number", "longer than the limit"]
    for line, number, cause in zip(done.stderr.splitlines(), range(1, 10, 2), causes, strict=False):
        assert line.startswith(f"error: {path}, line {number}: ") and cause in line
    assert done.exit_code == 1 and "5 rows with an error (lines 1, 3, 5, 7, 9)" in done.stderr


@pytest.mark.parametrize("via", ["data.jsonl", "link.jsonl"])
def test_the_input_is_replaced_only_if_no_row_is_lost(via, tmp_path):
    (path := tmp_path / "data.jsonl").write_text(LINES + "{broken\n", "utf-8")
    (tmp_path / "link.jsonl").symlink_to(path)
    done = render(SHORT, "-i", path, "-o", tmp_path / via, "--force")
    assert done.exit_code == 1 and "was not replaced, as 1 of its rows would be lost" in done.stderr
    assert path.read_text("utf-8") == LINES + "{broken\n"

    path.write_text(LINES, "utf-8")
    assert render(SHORT, "-i", path, "-o", tmp_path / via, "--force").exit_code == 0
    assert list(map(json.loads, path.read_bytes().splitlines())) == EXPECTED
    assert (tmp_path / "link.jsonl").is_symlink() and len(os.listdir(tmp_path)) == 2


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_no_file(number, tmp_path):
    command = [
        sys.executable,
        "-m",
        "chatplate",
        "render",
        SHORT,
        "-i",
        "-",
        "-j",
        "2",
        "-o",
        tmp_path / "out",
    ]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # Several batches, so that the write returns once the workers have started. The pipe then stays open.
        process.stdin.write((json.dumps({"prompt": "x" * 5000}) + "\n").encode() * 300)
        process.stdin.flush()
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        process.send_signal(number)
        assert process.wait(30) in (128 + number, -signal.SIGKILL)
        deadline = time.monotonic() + 30
        while any(map(is_running, workers)) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert len(workers) >= 2 and not any(map(is_running, workers))
        assert process.stderr.read() == b""
    assert os.listdir(tmp_path) == []


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_a_row_of_12_megabytes_is_masked_within_2_gigabytes(smollm2_folder, tmp_path):
    answer = " ".join(f"The water stands high in the harbour at hour {n}." for n in range(250_000))
    path = write_lines(tmp_path / "a.jsonl", [{"prompt": "Hi", "completion": answer}])
    assert path.stat().st_size > 12 << 20
    command = (
        f'ulimit -v {2 << 20}; exec "$@"',
        "-",
        sys.executable,
        "-m",
        "chatplate",
        "render",
        smollm2_folder,
    )
    done = subprocess.run(
        ["bash", "-c", *command, "-i", path, "--mask", "-o", tmp_path / "out"], capture_output=True
    )
    assert done.returncode == 0 and b"(100%) are trained" in done.stderr, done.stderr


def test_a_kept_column_that_is_nested_too_deeply_spoils_only_its_row(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        f'{{"prompt": "a", "x": {"[" * 3000}{"]" * 3000}}}\n{LINES}', "utf-8"
    )
    done = render(SHORT, "-i", path, "--keep", "x")
    assert len(done.stdout_bytes.splitlines()) == 3 and "line 1: a column to keep is nested" in done.stderr


@pytest.mark.parametrize("has_pandas", [True, False])
def test_kept_columns_of_parquet_keep_their_values(has_pandas, tmp_path):
    if not has_pandas:
        (tmp_path / "pandas.py").write_text("raise ImportError")
    at = pyarrow.array([10**18 + 1], pyarrow.timestamp("ns", "UTC"))
    given = pyarrow.table({"messages": [ROWS[0]["messages"]], "at": at, "labels": ["good"]})
    pyarrow.parquet.write_table(given, path := tmp_path / "a.parquet")
    for name in ("out.parquet", "out.jsonl"):
        options = "-i", path, "--keep", "at", "--keep", "labels", "-o", tmp_path / name
        subprocess.run(
            [sys.executable, "-m", "chatplate", "render", SHORT, *options], check=True, cwd=tmp_path
        )
    kept = ["at", "labels"]
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet", columns=kept) == given.select(kept)
    assert json.loads((tmp_path / "out.jsonl").read_bytes())["at"] == "2001-09-09 01:46:40.000000001Z"
