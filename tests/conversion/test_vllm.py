"""The flags that we give vLLM, in its own parsers and server."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import yaml

import chatplate
from chatplate.conversation import Request
from chatplate.conversion.kubeai import convert_manifests
from chatplate.conversion.vllm import parser_flags
from tests.backends.test_vllm import _mistral_folder
from tests.conversion.native import ARGUMENTS, THINKING, TOOL, native_call
from tests.support.chats import chat
from tests.support.cluster import model
from tests.support.conversations import ASK
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS, transformers_render
from tests.support.servers import answers, free_port, post, program, running
from tests.support.templates import HARBOUR


def parsed(jobs, folder):
    python = Path(program("vllm")).resolve().with_name("env") / "bin/python"
    (folder / "jobs.json").write_text(json.dumps(jobs))
    script = Path(__file__).with_name("vllm_parsers.py")
    subprocess.run(
        [python, "-P", script, folder / "jobs.json", folder / "results.json"],
        check=True,
        env=os.environ | {"VLLM_NO_USAGE_STATS": "1", "VLLM_TARGET_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"},
    )
    return json.loads((folder / "results.json").read_text())


def test_each_parser_that_is_named_parses_the_templates_own_call(tmp_path):
    jobs, expected, calling = {}, {}, 0
    for name, source in corpus_texts("jinja/*.jinja").items():
        template = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
        flags, found = parser_flags(template), native_call(source)
        calling += bool(found)
        # vLLM reads gpt-oss's replies as ids, with a vocabulary that it would have to download.
        if not flags or "--tool-call-parser=openai" in flags:
            continue
        job = {"flags": flags, "tools": [TOOL], "variables": THINKING, "markers": source}
        if found and "--enable-auto-tool-choice" in flags:
            reply = re.split("|".join(map(re.escape, template.stop)) or "$", found[1])[0]  # as vLLM stops
            arguments = {**ARGUMENTS, "days": "2"} if 'days="2"' in reply else ARGUMENTS
            jobs[name, "call"], expected[name, "call"] = (
                {**job, "reply": reply},
                {"calls": [["tide", arguments]]},
            )
        if flags[-1].startswith("--reasoning-parser"):
            reasoning = template.format.reasoning
            opened = reasoning.is_open_after(template.render(Request([ASK], thinking=True)))
            jobs[name, "on"] = {
                **job,
                "reply": f"{'' if opened else reasoning.open}Hm.{reasoning.close}High.",
            }
            expected[name, "on"] = {"reasoning": "Hm.", "content": "High."}
            if reasoning.switch:
                jobs[name, "off"] = {**job, "variables": {reasoning.switch.variable: False}, "reply": "High."}
                expected[name, "off"] = {"reasoning": "", "content": "High."}
    results = dict(zip(jobs, parsed(list(jobs.values()), tmp_path), strict=True))
    wrong = {
        key: (jobs[key]["flags"][-2:], jobs[key]["reply"], result)
        for key, result in results.items()
        if {field: result.get(field) for field in expected[key]} != expected[key]
    }
    named = sum(kind == "call" for _, kind in jobs)
    print(calling, named, len(jobs), *wrong.items(), sep="\n")
    assert wrong == {}
    assert named >= 0.7 * calling


def test_vllm_uses_the_template_that_a_manifest_names(tmp_path):
    """Left to guess, it would take Mistral's own tokenizer for this model, and give this template lists."""
    source = (
        HARBOUR
        + "{% for m in messages if m.role == 'image' %}{% for part in m.content %}{% endfor %}{% endfor %}"
    )
    (folder := tmp_path / "model").mkdir()
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "<think>", "</think>"]
    _mistral_folder(folder, special, "the model's own")
    manifest = model("m", chatTemplate=source, image="vllm/vllm-openai:v0.33.0")
    spec = yaml.safe_load(convert_manifests(yaml.safe_dump(manifest), lossy=False).text)["spec"]
    (tmp_path / "chat_template.jinja").write_text(spec["files"][0]["content"])
    args = [arg.replace("/etc/chatplate", str(tmp_path)) for arg in spec["args"]]
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [program("vllm"), "launch", "render", folder, "--port", port, *args]
    with running(
        command, lambda: answers(f"{url}/health") or time.sleep(0.5), {"HF_HUB_OFFLINE": "1"}, timeout=600
    ):
        ids = post(f"{url}/v1/chat/completions/render", {"messages": chat("SUAU"), "tools": [TOOL]})[
            "token_ids"
        ]
    prompt = "".join(special[id] if id < 100 else chr(id - 100) for id in ids)  # the other ids are bytes
    assert prompt == transformers_render(source, chat("SUAU"), tools=[TOOL], add_generation_prompt=True)
