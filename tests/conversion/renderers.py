"""Records what a real Ollama's built-in renderers write: python -m tests.conversion.renderers"""

import json
import tempfile
from pathlib import Path

from chatplate.conversion import renderers
from chatplate.conversion.cases import CASES, REASONING_CASES, SWITCHED_TOOL_CASES, TOOL_CASES
from tests.support import servers
from tests.support.models import tiny_gguf

TABLE = Path(renderers.__file__).with_suffix(".json")
# Each renderer's parser, and the first release that has both, from Ollama's history.
KNOWN = {
    "qwen3-coder": ("qwen3-coder", [0, 12, 0]),
    "qwen3-vl-instruct": ("qwen3-vl-instruct", [0, 12, 6]),
    "qwen3-vl-thinking": ("qwen3-vl-thinking", [0, 12, 6]),
    "qwen3.5": ("qwen3.5", [0, 17, 1]),
    "cogito": ("cogito", [0, 13, 0]),
    "deepseek3.1": ("deepseek3", [0, 13, 5]),
    "olmo3": ("olmo3", [0, 13, 3]),
    "nemotron-3-nano": ("nemotron-3-nano", [0, 13, 4]),
    "gemma4-small": ("gemma4", [0, 21, 0]),
    "gemma4-large": ("gemma4", [0, 21, 0]),
    "functiongemma": ("functiongemma", [0, 13, 5]),
    "glm-4.7": ("glm-4.7", [0, 14, 3]),
    "lfm2": ("lfm2", [0, 14, 3]),
    "lfm2-thinking": ("lfm2-thinking", [0, 14, 3]),
    "laguna": ("laguna", [0, 22, 1]),
}


def for_ollama(messages):
    """As Ollama's own API takes them."""
    return [{**message, "tool_name": message.get("name", "")} for message in messages]


def record(ollama, folder):
    tiny_gguf(folder / "renderers.gguf")
    (folder / "Modelfile").write_text("FROM ./renderers.gguf")
    ollama.create("renderers", folder / "Modelfile")
    cases = [
        (case, think)
        for case in (*CASES, *TOOL_CASES, *SWITCHED_TOOL_CASES, *REASONING_CASES)
        for think in (True, False)
    ]
    table = {"cases": [renderers.key_of(*case) for case in cases], "renderers": {}}
    for name, (parser, since) in KNOWN.items():
        model = {"model": f"renderer-{name}", "stream": False}
        servers.post(
            f"{ollama.url}/api/create", model | {"from": "renderers", "renderer": name, "parser": parser}
        )
        can_think = "thinking" in servers.post(f"{ollama.url}/api/show", model)["capabilities"]
        prompts = (
            ollama.prompt(
                model["model"],
                for_ollama(case.chat.messages),
                tools=case.chat.tools,
                think=think and can_think,
            )
            for case, think in cases
        )
        digests = " ".join(map(renderers.digest, prompts))
        table["renderers"][name] = {"parser": parser, "since": since, "digests": digests}
    return table


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, servers.ollama(Path(home)) as server:
        table = record(server, Path(home))
    rows = (f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in table["renderers"].items())
    TABLE.write_text(
        f'{{"cases": {json.dumps(table["cases"])},\n "renderers": {{\n' + ",\n".join(rows) + "\n}}\n"
    )
