"""The flags that we give vLLM, in its own parsers."""

import json
import os
import re
import subprocess
from pathlib import Path

import chatplate
from chatplate.conversation import Request
from chatplate.conversion.vllm import parser_flags
from tests.conversion.native import ARGUMENTS, THINKING, TOOL, native_call
from tests.support.conversations import ASK
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS
from tests.support.servers import program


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
