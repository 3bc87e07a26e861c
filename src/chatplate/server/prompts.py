"""From a request to the prompt that an engine is given. Nothing here waits on the network."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chatplate.conversation import Conversation
from chatplate.conversation.content import function_of, has_parts, is_media, part_type
from chatplate.fitting import Change
from chatplate.replies import ReplyParser, call_opening
from chatplate.server.failures import Failure, unsupported
from chatplate.server.requests import ChatRequest, Request
from chatplate.server.served import Served
from chatplate.tokens import Piece
from chatplate.variant import Variant

# Where the vocabulary is unknown, what is spelled like this is taken for a control token too.
_LIKELY_TOKEN = re.compile(
    r"<[|｜][^<>\s]{1,60}[|｜]>|</?s>|<(?:[be]os|unk|pad|\w+_of_\w+)>|\[/?[A-Z_]{4,30}\]"
)
_SPLINT = f"\ue000{os.urandom(4).hex()}\ue000"


@dataclass
class Prompt:
    served: Served
    variant: Variant
    text: str
    chat: Conversation | None = None
    pieces: list[Piece] | None = None  # None if every control token in the text is meant as one
    changes: tuple[Change, ...] = ()
    tools: list[dict[str, Any]] | None = None
    begun: str = ""  # the start of the reply, which the model is made to go on from
    stop: tuple[str, ...] = ()

    @cached_property
    def markers(self) -> re.Pattern[str]:
        """What must not become a token when it is in a piece of text."""
        known = self.variant.encoder.controls.pattern
        return (
            known if self.served.knows_vocabulary else re.compile(f"{known.pattern}|{_LIKELY_TOKEN.pattern}")
        )

    def parser(self) -> ReplyParser:
        return ReplyParser(self.variant.format, self.text, self.tools or [], self.served.stop)


def rendered(served: Served, request: ChatRequest) -> Prompt:
    messages, tools = request.messages, None if request.tool_choice == "none" else request.tools or None
    last = messages[-1] if messages and type(messages[-1]) is dict else {}
    is_prefill = last.get("role") == "assistant" and bool(last.get("content")) and not last.get("tool_calls")
    continued = request.continue_final_message
    if continued is None:
        continued = is_prefill and request.add_generation_prompt is None
    opens = not continued if request.add_generation_prompt is None else request.add_generation_prompt
    template = served.template
    variables = _variables(template.variant(tools), request)
    _refuse_media(messages)
    chat, changes = template.prepare(messages, tools, request.documents or None, variables, opens, continued)
    variant = template.variant(chat.tools)
    return Prompt(served, variant, variant.renderer.render(chat), chat, changes=changes, tools=tools)


def for_chat(served: Served, request: ChatRequest) -> Prompt:
    prompt = rendered(served, request)
    assert prompt.chat
    encoder = prompt.variant.encoder
    prompt.stop = tuple(dict.fromkeys((*served.stop, *request.stops)))
    prompt.begun = _beginning(prompt, request)
    prompt.pieces = encoder.protect(prompt.chat, prompt.text)
    if prompt.pieces is None and not served.knows_vocabulary:
        pieces = encoder.pieces(prompt.text, set())
        if any(not piece.control and _LIKELY_TOKEN.search(piece.text) for piece in pieces):
            prompt.pieces = pieces
    if prompt.pieces is not None and prompt.begun:
        prompt.pieces += encoder.pieces(prompt.begun, set())
    return prompt


def for_text(served: Served, request: Request, kind: str, text: str, instruction: str = "") -> Prompt:
    """Through the config's template of this kind. With none, the text is the client's own raw prompt."""
    variant = served.template.variant()
    prompt = Prompt(
        served, variant, text, stop=tuple(dict.fromkeys((*served.template.declared_stop, *request.stops)))
    )
    if (program := served.prompts.get(kind)) is None:
        if kind == "edit":
            raise unsupported("instruction", f"{served.name} has no edit template")
        return prompt
    given = {
        key: prompt.markers.sub(lambda marker: marker[0][0] + _SPLINT + marker[0][1:], value)
        for key, value in (("input", text), ("instruction", instruction))
    }
    splinted = program.run(given)
    prompt.text = splinted.replace(_SPLINT, "")
    if _SPLINT in splinted:
        pieces = variant.encoder.pieces(splinted, set())
        prompt.pieces = [piece._replace(text=piece.text.replace(_SPLINT, "")) for piece in pieces]
    return prompt


def _refuse_media(messages: list[Any]) -> None:
    for index, message in enumerate(messages):
        if (
            type(message) is dict
            and type(message.get("content")) is list
            and "role" in message
            and has_parts(message)
        ):
            for place, part in enumerate(message["content"]):
                if part_type(part) and is_media(part):
                    raise unsupported(f"messages[{index}].content[{place}]", "only text is served, not media")


def _variables(variant: Variant, request: ChatRequest) -> dict[str, Any] | None:
    if not (request.chat_template_kwargs or request.reasoning_effort):
        return None
    variables, read = dict(request.chat_template_kwargs or {}), variant.format.variables
    reasoning = variant.format.reasoning
    switch = reasoning.switch if reasoning else None
    thinks = None if "enable_thinking" in read else variables.pop("enable_thinking", None)
    if effort := request.reasoning_effort:
        if "reasoning_effort" in read:
            variables.setdefault("reasoning_effort", effort)
        if switch or "reasoning_effort" not in read:
            thinks = effort != "none" if thinks is None else thinks
    if switch and thinks is not None:
        variables.setdefault(switch.variable, switch.on is bool(thinks))
    elif thinks is not None and bool(thinks) is not bool(reasoning):
        field = "reasoning_effort" if effort else "chat_template_kwargs.enable_thinking"
        raise unsupported(field, "the template has no switch for reasoning")
    for name in variables:
        if name not in read:
            own = (
                ", ".join(sorted(read - {"messages", "tools", "documents", "add_generation_prompt"}))
                or "none"
            )
            raise unsupported(
                f"chat_template_kwargs.{name:.100}", f"the template does not read it; it reads: {own}"
            )
    return variables or None


def _beginning(prompt: Prompt, request: ChatRequest) -> str:
    """Text that leaves the model no choice but to call a tool, or to answer at once."""
    choice, format, tools = request.tool_choice, prompt.variant.format, prompt.tools
    if tools and prompt.served.calls_problem:
        raise unsupported("tools", prompt.served.calls_problem)
    for index, tool in enumerate(tools or ()):
        if function_of(tool).get("strict"):
            raise unsupported(f"tools[{index}].function.strict", "arguments are not held to their schema")
    if request.json_schema is not None:
        if tools:
            raise unsupported("response_format", "it would keep the model from calling the tools")
        reasoning = format.reasoning
        return reasoning.close if reasoning and reasoning.is_open_after(prompt.text) else ""
    if choice in (None, "auto", "none"):
        return ""
    names = [function_of(tool).get("name") for tool in tools or ()]
    name = function_of(choice).get("name") if isinstance(choice, dict) else None
    if not names or (isinstance(choice, dict) and (name not in names or type(name) is not str)):
        raise Failure(400, "tool_choice needs tools, and must name one of them", "tool_choice")
    if name and prompt.markers.search(name):
        raise unsupported("tool_choice", "the function's name holds a control token")
    return call_opening(format, prompt.text, name)
