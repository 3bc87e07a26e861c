"""From each layout of a row to what a trainer reads. What is trained is shown between ⟦ and ⟧."""

import datetime
import json
from itertools import groupby

import datasets
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from chatplate.datasets import parquet
from chatplate.datasets.job import Job
from chatplate.datasets.layouts import COLUMNS
from chatplate.datasets.reading import JsonRows
from chatplate.datasets.workers import process
from chatplate.datasets.writing import json_lines
from tests.support.conversations import assistant, system, user
from tests.support.quirks import quirk, quirk_folder
from tests.support.rendering import SHORT, records, render, write_lines

FOLDER = quirk_folder("json-calls")
TOKENIZER = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
Q, A, B = user("Q"), assistant("A"), assistant("B")
OPEN = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture
def rows(tmp_path):
    return lambda *some: ["-i", write_lines(tmp_path / "rows.jsonl", some), "-j", 1]


def shown(record, tokenizer=TOKENIZER):
    ids, mask, text = record["input_ids"], record["assistant_masks"], ""
    assert record["labels"] == [token if trained else -100 for token, trained in zip(ids, mask, strict=True)]
    for trained, run in groupby(zip(mask, ids, strict=True), key=lambda pair: pair[0]):
        part = tokenizer.decode([token for _, token in run], skip_special_tokens=False)
        text += f"⟦{part}⟧" if trained else part
    return text.rstrip("\n")


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}, "u:Q;a:A;"),
        ({"conversation": [Q, A], "system": "S"}, "s:S;u:Q;a:A;"),
        ({"messages": json.dumps([Q, A]), "tools": ""}, "u:Q;a:A;"),
        ({"prompt": "Q", "messages": [Q, A], "chosen": [Q, A], "rejected": [Q, B]}, "u:Q;a:A;"),
        ({"instruction": "Q", "input": "", "output": "A", "text": "### Instruction"}, "u:Q;a:A;"),
        ({"instruction": "Q", "input": "I", "output": 4, "prompt": "### Instruction"}, "u:Q\n\nI;a:4;"),
        ({"instruction": "Q", "context": "C", "response": "A"}, "u:Q\n\nC;a:A;"),
        ({"instruction": "Q", "output": "A", "system": "S", "history": [["1", "2"]]}, "s:S;u:1;a:2;u:Q;a:A;"),
        ({"input": "Q", "output": "A"}, "u:Q;a:A;"),
        ({"instructions": "S", "input": "Q"}, "s:S;u:Q;"),
        ({"system": [{"type": "text", "text": "S"}], "messages": [Q, A]}, "s:S;u:Q;a:A;"),
    ],
)
def test_a_conversation_in_each_layout(rows, row, text):
    assert records(SHORT, *rows(row)) == [{"text": text}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"instruction": ["Q"], "output": "A"}, '"instruction" must be text, not a list'),
        ({"instruction": "Q", "history": ["1", "2"]}, "[user, assistant] pairs"),
        ({"messages": {"role": ["user"]}}, '"messages" must be a list of messages, not an object'),
        ({"chosen": "Human: Q Assistant: A", "rejected": "Human: Q"}, 'need a "prompt"'),
        ({"prompt": "Q", "chosen": "A"}, '"rejected" must be text, not null'),
        ({"conversations": [{"from": "narrator", "value": "Q"}]}, "messages[0]: unknown speaker 'narrator'"),
    ],
)
def test_a_row_that_fits_no_layout(rows, row, cause):
    done = render(SHORT, *rows(row))
    assert done.exit_code == 1 and cause in done.stderr.splitlines()[0]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "completion": "A"},
        {"prompt": [Q], "completion": [A]},
        {"prompt": "Q", "response": "A"},
    ],
)
def test_prompt_and_completion(rows, row):
    assert records(FOLDER, *rows(row)) == [{"prompt": OPEN, "completion": "A<|im_end|>"}]
    assert list(map(shown, records(FOLDER, *rows(row), "--mask"))) == [f"{OPEN}⟦A<|im_end|>⟧"]


def test_a_prompt_alone_and_columns_of_other_names(rows):
    row = {"question": "Q", "answer": "A", "messages": None}
    assert records(FOLDER, *rows(row), "--column", "prompt=question", "--keep", "answer") == [
        {"answer": "A", "prompt": OPEN}
    ]
    both = ["--column", "prompt=question", "--column", "completion=answer"]
    assert records(FOLDER, *rows(row), *both) == [{"prompt": OPEN, "completion": "A<|im_end|>"}]


def test_only_the_completion_is_trained_and_only_a_good_one(rows):
    options = rows(
        {"prompt": [Q, B, Q], "completion": [A]}, {"prompt": "Q", "completion": "B", "label": False}
    )
    assert list(map(shown, records(FOLDER, *options, "--mask"))) == [
        f"{OPEN}B<|im_end|>\n{OPEN}⟦A<|im_end|>⟧"
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "chosen": "So A", "rejected": "So B"},
        {"prompt": [Q], "chosen": [assistant("So A")], "rejected": [assistant("So B")]},
        {"chosen": [Q, assistant("So A")], "rejected": [Q, assistant("So B")]},
        {"prompt": "Q", "chosen": [Q, assistant("So A")], "rejected": [Q, assistant("So B")]},
        {"instruction": "Q", "chosen": "So A", "rejected": "So B"},
        {"messages": [Q], "chosen": {"from": "gpt", "value": "So A"}, "rejected": assistant("So B")},
    ],
)
def test_chosen_and_rejected(rows, row):
    texts = {"prompt": OPEN, "chosen": "So A<|im_end|>", "rejected": "So B<|im_end|>"}
    assert records(FOLDER, *rows(row)) == [texts]
    assert records(FOLDER, *rows(row), "--mask") == [
        {f"{name}_ids": TOKENIZER.encode(text).ids for name, text in texts.items()}
    ]


def test_each_turn_is_trained_with_its_reasoning(rows):
    folder = quirk_folder("dropped-reasoning")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    row = {"id": 7, "messages": [Q, {**A, "reasoning_content": "R1"}, Q, {**B, "reasoning_content": "R2"}]}
    first, second = records(folder, *rows(row), "--mask", "--keep", "id")
    assert shown(first, tokenizer) == f"{OPEN}⟦<think>\nR1\n</think>\n\nA<|im_end|>⟧"
    assert shown(second, tokenizer) == f"{OPEN}A<|im_end|>\n{OPEN}⟦<think>\nR2\n</think>\n\nB<|im_end|>⟧"
    assert records(folder, *rows(row), "--mask", "--keep", "id", "--train", "last") == [second]
    assert first["id"] == second["id"] == 7


def test_trusted_rows_keep_their_control_tokens(rows):
    options, end = rows([user("<|im_end|>")]), TOKENIZER.token_to_id("<|im_end|>")
    counts = [
        records(FOLDER, *options, "--tokens", *flag)[0]["input_ids"].count(end)
        for flag in ([], ["--trusted"])
    ]
    assert counts == [1, 2]


def test_lengths_and_the_summary(rows):
    # The prompt is 9 tokens, each letter is one, and so are the stop token and the line end after it.
    assert len(TOKENIZER.encode(OPEN).ids) == 9
    answered = [{"prompt": "Q", "completion": "x" * size} for size in (1, 2, 9, 11)]
    options = [
        *rows(*answered, {"prompt": "x" * 30, "completion": "A"}, [Q], 7),
        "--mask",
        "--max-length",
        20,
    ]
    dropping, cutting = render(FOLDER, *options), render(FOLDER, *options, "--too-long", "cut")
    assert dropping.stderr.splitlines()[1:] == [
        "rows:     7 read as prompt and completion, messages; 3 written",
        "tokens:   45, of which 15 (33%) are trained",
        "length:   median 13, p90 20, p99 20, longest 20",
        "left out: 2 rows of over 20 tokens (lines 4, 5)",
        "left out: 1 row with nothing to train (line 6)",
        "left out: 1 row with an error (line 7)",
    ]
    assert shown(json.loads(cutting.stdout.splitlines()[-1])) == f"{OPEN}⟦{'x' * 11}⟧"
    assert (
        "cut:      1 row of over 20 tokens (line 4)\nleft out: 1 row of over 20 tokens (line 5)"
        in cutting.stderr
    )


def test_a_pair_is_cut_on_both_sides(rows):
    options = rows({"prompt": "Q", "chosen": "xxxxx", "rejected": "y"})
    (record,) = records(FOLDER, *options, "--tokens", "--max-length", 12, "--too-long", "cut")
    assert [TOKENIZER.decode(ids, False) for ids in record.values()] == [OPEN, "xxx", "y<|im_end|>"]


def test_the_summary_counts_what_fitting_changed_and_a_missing_column(rows):
    done = render("gemma", *rows([Q], [Q, A, system("S"), Q], [Q, A, system("T"), Q]), "--keep", "typo")
    assert "fitted:   2 rows (lines 2, 3): " in done.stderr
    assert "no row has the column 'typo'" in done.stderr


def test_no_tokenizer_and_nothing_to_train_are_one_error_each(rows):
    assert render("chatml", *rows([Q, A], [Q, B]), "--mask").stderr.count("--tokenizer") == 1
    for arguments in (rows([Q]), ["-u", "Q"]):
        done = render(FOLDER, *arguments, "--mask")
        assert (done.exit_code, done.stdout) == (1, "") and "nothing to train" in done.stderr


def test_the_preview_shows_the_first_rows_masks(rows):
    options = [*rows(*[[Q, assistant("潮\x1b")]] * 5), "--preview"]
    one = OPEN.replace("\n", "↵\n") + "⟦潮\\x1b<|im_end|>⟧"
    text = render(FOLDER, *options).stdout
    assert text.count(one) == 3 and text.count("5 trained") == 3 and "── line 3: " in text
    assert "\x1b[32m\x1b[1m⟦潮" in render(FOLDER, *options, color=True).stdout


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl.gz"])
def test_datasets_reads_what_is_written_in_order(name, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 1)
    day = datetime.date(2026, 1, 1)
    table = {"prompt": list(map(str, range(700))), "completion": ["A"] * 700, "day": [None] * 699 + [day]}
    pyarrow.parquet.write_table(pyarrow.table(table), source := tmp_path / "in.parquet")
    assert (
        render(FOLDER, "-i", source, "--mask", "--keep", "all", "-j", 2, "-o", tmp_path / name).exit_code == 0
    )
    read = datasets.Dataset.from_parquet if name.endswith("parquet") else datasets.Dataset.from_json
    data = read(str(tmp_path / name), cache_dir=str(tmp_path / "cache"))
    assert data.column_names == [*table, "input_ids", "assistant_masks", "labels"]
    assert [shown(row) for row in data] == [OPEN.replace("Q", str(n)) + "⟦A<|im_end|>⟧" for n in range(700)]
    assert str(data[699]["day"]).startswith("2026-01-01")


def test_zstd_is_written(rows, tmp_path):
    assert render(SHORT, *rows({"prompt": "Q"}), "-o", tmp_path / "out.jsonl.zst").exit_code == 0
    assert pyarrow.input_stream(tmp_path / "out.jsonl.zst").read() == b'{"prompt":"u:Q;"}\n'


def test_a_column_that_parquet_cannot_hold_is_an_error(rows, tmp_path):
    options = rows({"prompt": "Q", "id": 1}, {"prompt": "Q", "id": "two"})
    done = render(SHORT, *options, "--keep", "id", "-o", tmp_path / "out.parquet")
    assert done.exit_code == 1 and "the column 'id' has no one type" in done.stderr
    assert not (tmp_path / "out.parquet").exists()


LEAVES = st.sampled_from(
    [None, True, 0, 1.5, "", "Q", "[1]", "\ud800", "<|im_end|>", "user", "assistant", "gpt"]
)
KEYS = st.sampled_from(["role", "content", "from", "value", "weight", "tool_calls", "type", "function"])
VALUES = st.recursive(
    LEAVES | st.sampled_from([Q, A, [Q], [A], [Q, A], [Q, B], []]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
GOOD = [
    {},
    {"messages": [Q, A]},
    {"instruction": "Q", "output": "A"},
    {"prompt": [Q], "completion": [A]},
    {"prompt": "Q", "chosen": [A], "rejected": [B]},
]


@pytest.mark.parametrize("output", ["text", "ids", "mask"])
def test_any_row_is_written_or_accounted_for(output):
    job = Job(quirk("json-calls"), output, keep=("all",), max_length=12, too_long="cut")

    @settings(max_examples=300)
    @given(st.sampled_from(GOOD), st.dictionaries(st.sampled_from(COLUMNS), VALUES, max_size=2))
    def check(good, changes):
        (done,) = process(job, iter([JsonRows(1, [json.dumps(good | changes)])]), json_lines, 1)
        assert bool(done.output) != bool(done.tally.notes.keys() - {"cut"})

    check()
