"""LocalAI's steps for a chat prompt, with Go's own text/template doing each template."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import program

SOURCE = Path(__file__).parents[1] / "dialects" / "go_template.go"


class Go:
    def __init__(self, process):
        self.process = process

    def run(self, source, calls=None, **data):
        """None if Go refuses the template."""
        print(
            json.dumps({"Source": source, "Data": data, "Calls": calls}), file=self.process.stdin, flush=True
        )
        return json.loads(self.process.stdout.readline())

    def localai_prompt(self, config, messages, tools=None):
        """For a config whose templates are inline."""
        templates, roles = config["template"], config.get("roles") or {}
        common = {"SystemPrompt": config.get("system_prompt", "")}
        pieces = []
        for index, message in enumerate(messages):
            role, text, calls = message["role"], message["content"], message.get("tool_calls")
            if calls and roles.get("assistant_function_call"):
                role = "assistant_function_call"
            prefix = roles.get(role, "")
            if templates.get("chat_message"):
                place = {"MessageIndex": index, "LastMessage": index == len(messages) - 1}
                names = {"Role": prefix, "RoleName": role, "FunctionName": message.get("name", "")}
                piece = self.run(templates["chat_message"], calls, Content=text, **names, **place, **common)
                pieces += [] if piece == "" else [piece]
                continue
            written = calls and f"{prefix} ".lstrip(" ") + self.run("{{ toJson .FunctionCall }}", calls)
            pieces.append("\n".join(filter(None, (text and prefix + text, written))))
            common["SuppressSystemPrompt"] = common.get("SuppressSystemPrompt") or role == "system"
        if None in pieces:
            return None
        joined = templates.get("join_chat_messages_by_character", "\n").join(pieces)
        wrapper = (tools and templates.get("function")) or templates.get("chat") or "{{ .Input }}"
        return self.run(wrapper, Input=joined, Functions=[t["function"] for t in tools or ()], **common)


@contextmanager
def go(folder):
    env = {**os.environ, "GOTOOLCHAIN": "local", "GOTELEMETRY": "off", "CGO_ENABLED": "0"}
    subprocess.run([program("go"), "build", "-o", folder / "run", SOURCE], env=env, check=True)
    with subprocess.Popen([folder / "run"], stdin=-1, stdout=-1, encoding="utf-8") as process:
        yield Go(process)
