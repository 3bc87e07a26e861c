import os
import shlex
import subprocess

import pytest
import yaml

import chatplate
from chatplate.conversion.kubeai import convert_manifests
from tests.support.chats import chat
from tests.support.cluster import configmap, model, template
from tests.support.models import tiny_gguf
from tests.support.servers import post, program

TOKENS = {"specialTokens": {"bos_token": "<s>", "eos_token": "</s>"}}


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


def test_kubeais_probe_makes_ollama_render_the_declared_template(ollama, tmp_path):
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

    def probe(base):
        steps = f"{shlex.quote(program('ollama'))} cp {base} probed"
        return subprocess.run(
            [program("bash"), "-c", steps], env=env, stdin=subprocess.DEVNULL, capture_output=True
        ).returncode

    assert [probe("missing"), probe("probe-base"), probe("probe-base")] == [1, 0, 0]
    assert ollama.prompt("probed", chat("SUAU")) == chatplate.Template(source).render(chat("SUAU"))
    parameters = post(f"{ollama.url}/api/show", {"model": "probed"})["parameters"]
    assert '$(id) \\"x\\"' in parameters and "512" in parameters
    assert not (tmp_path / "ran").exists()
    (tmp_path / "Modelfile").write_text('FROM probe-base\nTEMPLATE "{{ if }}"')
    assert probe("probe-base") == 1
