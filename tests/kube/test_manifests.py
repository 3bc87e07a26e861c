import json
import os
import subprocess

import pytest
import yaml

import chatplate
from chatplate.conversion.kubeai import convert_manifests
from chatplate.loading import from_text
from tests.support import servers
from tests.support.chats import chat
from tests.support.cluster import configmap, model, template
from tests.support.models import SMOLLM2, tiny_gguf
from tests.support.quirks import quirk_source
from tests.support.reference import transformers_render
from tests.support.servers import post, program
from tests.support.templates import HARBOUR

TOKENS = {"specialTokens": {"bos_token": "<s>", "eos_token": "</s>"}}
MIXED = (
    "{% for m in messages %}{{ m.role }}: "
    "{% if m.role == 'user' %}{{ m.content[0].text }}{% else %}{{ m.content + '' }}{% endif %};{% endfor %}"
)


def converted(*documents):
    return list(yaml.safe_load_all(convert_manifests(yaml.safe_dump_all(documents), lossy=False).text))


def test_vllm_gets_a_file_and_a_flag_beside_the_users_own():
    own = {"files": {"/a": "A"}, "args": ["--x"], "env": {"E": "1"}}
    kept, child = converted(
        cm := configmap("t", key=template("t")), model("m", chatTemplateURL="cm://t", contextLength=9, **own)
    )
    assert (kept, child["apiVersion"]) == (cm, "kubeai.org/v1")
    path = child["spec"]["files"][1]["path"]
    assert child["spec"]["files"] == [
        {"path": "/a", "content": "A"},
        {"path": path, "content": template("t")},
    ]
    assert child["spec"]["args"] == [
        "--x",
        f"--chat-template={path}",
        "--chat-template-content-format=string",
        "--max-model-len=9",
    ]
    assert child["spec"]["env"]["E"] == "1"


HERMES = ["--enable-auto-tool-choice", "--tool-call-parser=hermes"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [*HERMES, "--reasoning-parser=qwen3"]),
        ({"image": "vllm/vllm-openai:v0.10.2"}, [*HERMES, "--reasoning-parser=qwen3"]),
        (
            {"image": "host:5000/vllm:v0.33.0-cpu"},
            ["--tokenizer-mode=hf", *HERMES, "--reasoning-parser=qwen3"],
        ),
        (
            {"args": ["--tool_call_parser", "mine", "--reasoning-parser=own"]},
            ["--tool_call_parser", "mine", "--reasoning-parser=own", HERMES[0]],
        ),
        (
            {"args": ["--no-enable-auto-tool-choice"]},
            ["--no-enable-auto-tool-choice", "--reasoning-parser=qwen3"],
        ),
    ],
)
def test_vllm_gets_the_parsers_that_the_user_has_not_named(fields, expected):
    (child,) = converted(model("m", chatTemplate=HARBOUR, **fields))
    assert [arg for arg in child["spec"]["args"] if not arg.startswith("--chat-template")] == expected


def test_a_parser_that_the_release_lacks_is_not_named():
    source = (
        quirk_source("json-calls").replace("tool_call>", "function_call|>").replace("<function", "<|function")
    )
    manifest = model(
        "m", chatTemplate=source.replace("\\n</function_call|>", "").replace("call|>\\n", "call|>")
    )
    conversion = convert_manifests(yaml.safe_dump(manifest), lossy=False)
    assert "--tool-call-parser" not in conversion.text
    assert conversion.notes == (
        "m: this release of vLLM lacks --tool-call-parser=gigachat3: name a newer one in `image`",
    )


@pytest.mark.parametrize(("image", "has_parser"), [(None, False), ("ollama/ollama:0.24.0", True)])
def test_a_modelfile_is_for_the_ollama_in_the_image(image, has_parser):
    (child,) = converted(model("m", "OLlama", chatTemplate=quirk_source("tagged-arguments"), image=image))
    assert ("\nPARSER " in child["spec"]["files"][0]["content"]) is has_parser


def test_a_fixed_template_takes_in_transformers_what_the_original_refused():
    source, expected = quirk_source("no-system"), [{"role": "user", "content": "system 0\n\nuser 1"}]
    (child,) = converted(model("m", chatTemplate=source, fixTemplate=True))
    assert "fixTemplate" not in child["spec"]
    assert transformers_render(child["spec"]["files"][0]["content"], chat("SU")) == transformers_render(
        source, expected
    )


def test_fixing_gives_vllm_one_form_of_content_that_works():
    (child,) = converted(model("m", chatTemplate=MIXED, fixTemplate=True))
    assert (
        transformers_render(child["spec"]["files"][0]["content"], chat("SU"))
        == "system: system 0;user: user 1;"
    )


@pytest.mark.parametrize("engine", ["VLLM", "OLlama"])
def test_a_template_that_was_pasted_from_json_is_fixed(engine):
    source = json.dumps('{% for m in messages %}{{ m["role"] }}\n{{ m["content"] }}<end>{% endfor %}')[1:-1]
    with pytest.raises(chatplate.Error, match="copied from a JSON string"):
        converted(model("m", engine, chatTemplate=source))
    (child,) = converted(model("m", engine, chatTemplate=source, fixTemplate=True))
    assert from_text(child["spec"]["files"][0]["content"]).render(chat("U")).startswith("user\nuser 0<end>")


def test_with_no_template_declared_the_models_own_is_fixed(smollm2_folder):
    (child,) = converted(model("m", url=f"hf://{SMOLLM2}", fixTemplate=True))
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    assert transformers_render(child["spec"]["files"][0]["content"], parts).endswith(
        "Face<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
    )


def test_another_dialect_becomes_jinja_for_vllm():
    (child,) = converted(model("m", chatTemplate="Q: {{ .Prompt }} A: ", **TOKENS))
    written = chatplate.Template(child["spec"]["files"][0]["content"], special_tokens=TOKENS["specialTokens"])
    assert written.render(chat("U")) == "<s>Q: user 0 A: "


def test_a_manifest_is_a_source_like_any_other():
    manifest = model("m", chatTemplate="{{ bos_token }}" + template("t"), stop=["END"], **TOKENS)
    loaded = chatplate.load(yaml.safe_dump(manifest))
    assert (loaded.render(chat("U")), loaded.declared_stop) == ("<s><t>user: user 0</t>", ("END",))
    assert [yaml.safe_load(chatplate.convert(loaded, "kubeai").text)] == converted(manifest)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (model("m", chatTemplate="chatml", chatTemplateURL="cm://a"), "exclude each other"),
        (model("m", chatTemplate="chatml", args=["--chat_template", "/a"]), "clashes"),
        (model("m", chatTemplate="chatml", files={"/etc/chatplate/chat_template.jinja": ""}), "clashes"),
        (model("m", contextLength=1, args=["--max-model-len=2"]), "clashes"),
        (model("m", "OLlama", chatTemplate="chatml", env={"BASH_ENV": "/a"}), "BASH_ENV clashes"),
        (model("m", files={"/t": "{% if %}"}, args=["--chat-template", "/t"]), "/t, line 1"),
        (model("m", chatTemplate="{{ 'nothing' }}"), "no message's text"),
        (
            model("m", "OLlama", chatTemplate=template("t").replace("</t>", "{{ eos_token }}")),
            "specialTokens",
        ),
        (
            model("m", chatTemplate="chatml", args=["--tokenizer-mode", "mistral"]),
            "can ignore the chat template",
        ),
        (
            model("m", chatTemplate="chatml", image="vllm:latest", args=["--tokenizer_mode=auto"]),
            "can ignore",
        ),
        (
            model("m", chatTemplate=template("t"), args=["--chat-template-content-format=openai"]),
            "format=string",
        ),
        (model("m", chatTemplate="gpt-oss", url="pvc://weights"), "lays out gpt-oss's chats by itself"),
        (model("m", chatTemplate=MIXED), "fixTemplate"),
        (model("m", "OLlama", fixTemplate=True), "fixTemplate needs chatTemplate"),
        (model("m", fixTemplate=True, args=["--chat-template=/in/the/image"]), "add it to files"),
        (model("m", chatTemplate="chatml", fixTemplate="yes"), "true or false"),
        (model("m", "Infinity", chatTemplate="chatml"), "VLLM or OLlama"),
        (model("m", chatTemplateUrl="cm://a"), "did you mean chatTemplateURL"),
        (model("m" * 41), "up to 40"),
        (model("m", chatTemplate="chatml", files={f"/{n}": "" for n in range(10)}), "there are 11"),
        (model("m", files={"/a/b": "", "/a_b": ""}), "under one key"),
        (model("m", files={"/a b": ""}), "must be absolute"),
        (model("m", files={"/a": "x" * 100_001}), "100,000"),
    ],
)
def test_what_would_not_work_is_refused(manifest, cause):
    with pytest.raises(chatplate.Error, match=cause):
        converted(manifest)


@pytest.fixture(params=["ollama-0.11", "ollama"])
def any_ollama(request, tmp_path):
    """With the folder in which it is `ollama`, as in its image."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ollama").symlink_to(os.path.realpath(program(request.param)))
    with servers.ollama(tmp_path, request.param) as server:
        yield server, request.param == "ollama"


def test_kubeais_probe_makes_ollama_render_the_declared_template(any_ollama, tmp_path):
    ollama, has_renderers = any_ollama
    awkward = f'"""\n$(touch {tmp_path}/ran) `id` \' "'
    source = f"{{{{ {awkward!r} }}}}" + template("t")
    (child,) = converted(
        model(
            "probed",
            "OLlama",
            url="ollama://probe-base?pull=false",
            chatTemplate=source,
            stop=['$(id) "x"'],
            contextLength=512,
        )
    )
    for file in child["spec"]["files"]:
        (tmp_path / os.path.basename(file["path"])).write_bytes(file["content"].encode())
    tiny_gguf(tmp_path / "m.gguf")
    (tmp_path / "Base").write_text("FROM ./m.gguf\n")
    ollama.create("probe-base", tmp_path / "Base")
    env = {**os.environ, **ollama.env, **child["spec"]["env"], "BASH_ENV": str(tmp_path / "hook.sh")}
    env["PATH"] = f"{tmp_path / 'bin'}:{env['PATH']}"

    def probe(base):
        steps = f"ollama cp {base} probed"
        return subprocess.run(
            [program("bash"), "-c", steps], env=env, stdin=subprocess.DEVNULL, capture_output=True
        ).returncode

    assert [probe("missing"), probe("probe-base"), probe("probe-base")] == [1, 0, 0]
    assert ollama.prompt("probed", chat("SUAU")) == chatplate.Template(source).render(chat("SUAU"))
    parameters = post(f"{ollama.url}/api/show", {"model": "probed"})["parameters"]
    assert '$(id) \\"x\\"' in parameters and "512" in parameters
    assert not (tmp_path / "ran").exists()
    if has_renderers:
        (tmp_path / "Base").write_text("FROM ./m.gguf\nRENDERER gemma4\n")
        ollama.create("probe-rendering", tmp_path / "Base")
        assert probe("probe-rendering") == 1
    (tmp_path / "Modelfile").write_text('FROM probe-base\nTEMPLATE "{{ if }}"')
    assert probe("probe-base") == 1
