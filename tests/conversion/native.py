"""What a model writes to call a tool, taken from transformers' rendering of its template."""

import re
from itertools import takewhile

from tests.support.conversations import ASK
from tests.support.reference import outcome, transformers_render

ARGUMENTS = {"days": 2, "port": "Oslo"}
_PROPERTIES = {
    "days": {"type": "integer", "description": "How many."},
    "port": {"type": "string", "description": "A port."},
}
_SCHEMA = {"type": "object", "required": ["days", "port"], "properties": _PROPERTIES}
TOOL = {"type": "function", "function": {"name": "tide", "description": "The tide.", "parameters": _SCHEMA}}
THINKING = {"enable_thinking": True, "thinking": True}


def native_call(source, variables=THINKING):
    """The generation prompt, and the rest of a turn that calls `tide`. None if it writes no call."""

    def render(messages, **options):
        return (
            outcome(Exception, transformers_render, source, messages, variables, tools=[TOOL], **options)
            or ""
        )

    if "tool_calls" not in source:
        return None
    prompt = render([ASK], add_generation_prompt=True)
    for arguments in (ARGUMENTS, '{"days": 2, "port": "Oslo"}'):
        for id, content in (("call00001", ""), ("call00001", None), ("functions.tide:0", "")):
            call = {"id": id, "type": "function", "function": {"name": "tide", "arguments": arguments}}
            turn = render([ASK, {"role": "assistant", "content": content, "tool_calls": [call]}])
            reply = _beyond(*(text.rpartition(ASK["content"])[2] for text in (turn, prompt)))
            if prompt and "tide" in reply and re.search(r"Oslo", reply) and "'port': " not in reply:
                return prompt, reply
    return None


def _beyond(turn, prompt):
    words = [re.findall(r"\s*(?:<[^<>\s]+>|\[[A-Z/_]+\]|\w+|\S)", text) for text in (turn, prompt)]
    shared = len(list(takewhile(lambda pair: pair[0].strip() == pair[1].strip(), zip(*words, strict=False))))
    reply, opened = "".join(words[0][shared:]), re.search(r"<([\w:]*think)>\s*$", prompt)
    if prompt.endswith("reasoning steps:\n"):  # Apriel opens its reasoning with words
        return f"[BEGIN FINAL RESPONSE]{reply}"
    if opened and f"</{opened[1]}>" not in reply:
        return f"</{opened[1]}>{reply}"
    return reply.lstrip() if prompt != prompt.rstrip() else reply
