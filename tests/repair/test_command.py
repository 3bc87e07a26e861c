import json
import shutil

from click.testing import CliRunner

import chatplate
from chatplate.cli import main
from tests.support.conversations import system, user
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_folder, quirk_source

CHAT = [system("Rule"), user("Hi")]
PROMPT = "<s><start_of_turn>user\nRule\n\nHi<end_of_turn>\n<start_of_turn>model\n"
ESCAPED = json.dumps('{% for m in messages %}{{ m["content"] }}\n{% endfor %}')[1:-1]


def run(*arguments):
    return CliRunner().invoke(main, ["fix", *map(str, arguments)], catch_exceptions=False)


def test_the_template_goes_to_stdout_and_the_proof_to_stderr():
    done = run(quirk_folder("no-system"))
    assert done.stdout == chatplate.fix(chatplate.load(quirk_folder("no-system"))).text
    assert "system role" in done.stderr
    assert "System text joins the nearest user turn." in done.stderr


def test_a_gguf_is_written_whole_and_never_over_another(tmp_path):
    tiny_gguf(model := tmp_path / "a.gguf", quirk_source("no-system"))
    assert run(model, "-o", tmp_path / "b.gguf").exit_code == 0
    assert chatplate.load(tmp_path / "b.gguf").render(CHAT, fit=False) == PROMPT
    again = run(model, "-o", tmp_path / "b.gguf")
    assert again.exit_code == 1
    assert "--force" in again.stderr


def test_a_folder_is_copied_or_repaired_in_place(tmp_path):
    folder = shutil.copytree(quirk_folder("no-system"), tmp_path / "model")
    for arguments in ([tmp_path / "copy-1.5"], [folder, "--force"]):
        assert run(folder, "-o", *arguments).exit_code == 0
        assert (arguments[0] / "tokenizer.json").exists()
        assert chatplate.load(arguments[0]).render(CHAT, fit=False) == PROMPT
    assert run(folder, "-o", tmp_path / "only.jinja").exit_code == 0
    assert (tmp_path / "only.jinja").is_file()


def test_a_template_too_broken_to_load_is_decoded(tmp_path):
    (file := tmp_path / "pasted.jinja").write_text(ESCAPED + "\n")
    tiny_gguf(model := tmp_path / "a.gguf", ESCAPED)
    for source in (file, model):
        done = run(source)
        assert chatplate.Template(done.stdout).render(CHAT, fit=False) == "Rule\nHi\n"
        assert "pasted from a JSON string" in done.stderr


def test_what_cannot_be_fixed_gets_one_error(tmp_path):
    (file := tmp_path / "open.jinja").write_text("{% for m in messages %}{{ m.content }}")
    tiny_gguf(model := tmp_path / "bare.gguf")
    for arguments, cause in {
        (file,): "never closed",
        (model,): "has no chat template",
        ("{{ persona + '' }}{{ messages[0].content }}",): "renders no chat",
        ("chatml", "-o", tmp_path / "x.gguf"): "is not a GGUF file",
    }.items():
        done = run(*arguments)
        assert (done.exit_code, done.stdout) == (1, "")
        assert cause in done.stderr


def test_jinja_is_never_written_over_a_config(tmp_path):
    configs = {
        "Modelfile": 'FROM ./m.gguf\nTEMPLATE "Q: {{ .Prompt }} A:"\n',
        "tokenizer_config.json": json.dumps({"chat_template": quirk_source("no-system")}),
    }
    for name, text in configs.items():
        (file := tmp_path / name).write_text(text)
        done = run(file, "-o", file, "--force")
        assert (done.exit_code, file.read_text()) == (2, text)
        assert "fix writes Jinja" in done.stderr


def test_a_dash_is_standard_output():
    assert run(quirk_folder("no-system"), "-o", "-").stdout.startswith("{#- Repaired")
