"""The package as a stranger gets it: in new environments, outside the checkout, with no test extra.

One has the newest release of every dependency, and one the lowest that pyproject.toml allows. Those are
also the two generations of `tokenizers`.
"""

import json
import os
import random
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast

from tests.support.models import tiny_gguf
from tests.support.servers import answers, free_port, llama_server, post, program, running
from tests.support.tokenizers import CHATML, KINDS, SNIPPETS, model_folder, tokenizer_of, vocabulary_gguf

ROOT = Path(__file__).parents[1]
EXTRAS = ["serve", "s3", "kube", "data"]


def run(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


class Environment:
    def __init__(self, folder, *requirements):
        self.folder = folder
        run(sys.executable, "-m", "venv", "--without-pip", folder).check_returncode()
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        done = run(*pip, "install", "--quiet", "--no-compile", *requirements)
        if "No matching distribution found for hatchling" in done.stderr:
            pytest.skip("pip cannot reach a package index")
        assert done.returncode == 0, done.stderr[-600:]

    def __call__(self, name, *arguments):
        return run(self.folder / "bin" / name, *arguments, cwd=self.folder)

    def render(self, *arguments):
        done = self("chatplate", "render", *arguments)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """What the README's `pip install .` gives."""
    return Environment(tmp_path_factory.mktemp("stranger"), ROOT)


@pytest.fixture(scope="module", params=["newest", "lowest"])
def complete(request, tmp_path_factory):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = project["dependencies"] + [r for e in EXTRAS for r in project["optional-dependencies"][e]]
    bounds = [re.fullmatch(r"([\w-]+)>=([\d.]+),<[\d.]+(;.*)?", requirement) for requirement in declared]
    assert all(bounds), "each dependency needs a lower and an upper bound"
    is_lowest = request.param == "lowest"
    pins = [bound.expand(r"\1==\2\3") for bound in bounds if is_lowest]
    environment = Environment(tmp_path_factory.mktemp(request.param), f"{ROOT}[{','.join(EXTRAS)}]", *pins)
    version = environment("python", "-c", "import tokenizers; print(tokenizers.__version__)").stdout
    assert version.startswith("0." if is_lowest else "1.")
    return environment


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The file, and its conversations. No token spans the start of an answer, as an emoji is there."""
    chance = random.Random(5)

    def text():
        return "".join(chance.choices([*SNIPPETS, "e\u0301"], k=chance.randrange(30))).replace("<s>", "")

    chats = [
        [{"role": ("user", "assistant")[n % 2], "content": "😀" * (n % 2) + text() + "."} for n in range(4)]
        for _ in range(60)
    ]
    path = tmp_path_factory.mktemp("rows") / "rows.jsonl"
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in chats))
    return path, chats


def readme_command():
    return shlex.split(re.search(r"pip install \. && (.*)", (ROOT / "README.md").read_text("utf-8"))[1])


def test_the_readmes_command_prints_the_prompt_and_its_tokens(installed, smollm2_folder):
    done = installed(*readme_command())
    assert done.stdout.endswith("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"), done.stderr
    theirs = PreTrainedTokenizerFast.from_pretrained(smollm2_folder)
    assert installed.render(*readme_command()[2:], "--tokens") == [theirs(done.stdout)["input_ids"]]


@pytest.mark.parametrize("kind", [*KINDS, "real"])
def test_ids_and_masks_are_transformers(complete, rows, kind, tmp_path, smollm2_folder):
    folder = smollm2_folder if kind == "real" else model_folder(tmp_path, tokenizer_of(kind))
    theirs = PreTrainedTokenizerFast.from_pretrained(folder)
    tagged = (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
        "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\\n' }}{% endfor %}"
    )
    path, chats = rows
    for ours, chat in zip(
        complete.render(folder, "--template", CHATML, "-i", path, "--mask"), chats, strict=True
    ):
        expected = theirs.apply_chat_template(chat, chat_template=tagged, return_assistant_tokens_mask=True)
        assert ours["input_ids"] == expected["input_ids"]
        assert ours["assistant_masks"] == expected["assistant_masks"]


@pytest.mark.parametrize("kind", KINDS)
def test_text_stays_text(complete, kind, tmp_path):
    theirs, text = tokenizer_of(kind), "a<s>b <|im_end|><unk>"
    (ids,) = complete.render(model_folder(tmp_path, theirs), "-u", text, "--tokens")
    controls = [theirs.id_to_token(i) for i in ids if i in theirs.get_added_tokens_decoder()]
    assert controls == ["<|im_start|>", "<|im_end|>", "<|im_start|>"]
    assert text in theirs.decode(ids)


@pytest.mark.parametrize(("kind", "pre"), [("llama", None), ("gpt2", "llama3"), ("gpt2", "deepseek-v3")])
def test_a_bare_gguf_gives_llama_servers_ids(complete, rows, kind, pre, tmp_path):
    model = vocabulary_gguf(tmp_path / "m.gguf", kind, pre)
    texts, ids = (complete.render(model, "-i", rows[0], *flags) for flags in ([], ["--tokens"]))
    with llama_server(model, "--no-warmup") as url:
        for row, ours in zip(texts, ids, strict=True):
            theirs = post(f"{url}/tokenize", {"content": row["text"], "add_special": True})
            assert ours["input_ids"] == theirs["tokens"]


def test_parquet_goes_out_and_comes_back(complete, rows, tmp_path):
    complete.render("chatml", "-i", rows[0], "--keep", "messages", "-o", tmp_path / "rows.parquet")
    assert complete.render("chatml", "-i", tmp_path / "rows.parquet") == complete.render(
        "chatml", "-i", rows[0]
    )


def test_serve_answers_through_llama_server(complete, tmp_path):
    program("llama-server")
    model, port = tiny_gguf(tmp_path / "m.gguf", CHATML, script=["High", " tide"]), free_port()
    url = f"http://127.0.0.1:{port}"
    command = [complete.folder / "bin/chatplate", "serve", model, "--port", port]
    with running(command, lambda: answers(f"{url}/health"), {"PYTHONPATH": ""}):
        body = {"model": "m", "messages": [{"role": "user", "content": "What is <|im_end|>?"}]}
        assert post(f"{url}/v1/chat/completions", body)["choices"][0]["message"]["content"] == "High tide"


def test_every_module_imports_and_the_other_commands_run(complete):
    code = (
        "import chatplate, importlib, pkgutil\n"
        "for module in pkgutil.walk_packages(chatplate.__path__, 'chatplate.'):\n"
        "    module.name.endswith('__main__') or importlib.import_module(module.name)"
    )
    assert complete("python", "-c", code).stderr == ""
    for command in ("inspect chatml", "check chatml", "convert chatml --to ollama", "render --help"):
        done = complete("chatplate", *command.split())
        assert done.returncode == 0 and done.stdout, done.stderr


def test_the_hub_is_read(complete, smollm2_folder):
    assert complete(*readme_command()).stdout.endswith("Hi<|im_end|>\n<|im_start|>assistant\n")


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
        ("data", "render chatml --jsonl -i pyvenv.cfg -o rows.parquet"),
    ],
)
def test_a_missing_extra_gives_the_install_command(installed, extra, arguments):
    done = installed("chatplate", *arguments.split())
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "pip install" in done.stderr and f"[{extra}]" in done.stderr
