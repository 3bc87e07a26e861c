"""Makes a chat's twin: the same shape, with a numbered mark in place of every text."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from chatplate.conversation import REASONING_KEYS, Conversation, Message, content
from chatplate.fitting.cuts import THOUGHT, WORDS, Cuts

MARK = re.compile(r"zq(\d+)qz")  # a template may change its case
# Keys that only twins have: on a message, the index of its original; on media, its place in the content.
ORIGIN = "zq_origin"
PART = "zq_part"


@dataclass(slots=True)
class Mark:
    index: int | None  # of the message
    place: str  # such as "content[1]" or "tools[0]"
    original: str
    optional: bool = False  # reasoning, which a template may drop


class Twin(NamedTuple):
    chat: Conversation
    marks: list[Mark]  # by number


def twin_of(chat: Conversation, cuts: Cuts) -> Twin:
    marker = Marker(cuts, {})
    messages = [{**marker.message(m, index), ORIGIN: index} for index, m in enumerate(chat.messages)]
    marker.index = None
    tools = chat.tools and [marker.tool(tool, f"tools[{n}]") for n, tool in enumerate(chat.tools)]
    documents = chat.documents and [
        marker.document(document, f"documents[{n}]") for n, document in enumerate(chat.documents)
    ]
    return Twin(replace(chat, messages=messages, tools=tools, documents=documents), marker.marks)


class Marker:
    def __init__(self, cuts: Cuts, ids: dict[str, int]) -> None:
        self.cuts = cuts
        self.ids = ids  # call ids, numbered in order of appearance
        self.marks: list[Mark] = []
        self.index: int | None = None

    def mark(self, place: str, original: str, optional: bool = False) -> str:
        self.marks.append(Mark(self.index, place, original, optional))
        return f"zq{len(self.marks) - 1}qz"

    def message(self, message: Message, index: int) -> Message:
        self.index = index
        twin, role = message.copy(), message["role"]
        if len(message) == 2 and type(text := message.get("content")) is str:
            twin["content"] = self._text(text, "content", role)
            return twin
        if content.has_parts(message):
            twin["content"] = [self._part(part, n, role) for n, part in enumerate(message["content"])]
        elif content.has_data(message):
            twin["content"] = self._data(message["content"])
        for key in ("content", "refusal"):
            if type(message.get(key)) is str:
                twin[key] = self._text(message[key], key, role)
        if (reasoning := message.get("reasoning_content")) and type(reasoning) is str:
            mark = self.mark("reasoning", reasoning, optional=True)
            twin |= {key: mark for key in REASONING_KEYS if key in message}
        if "tool_calls" in message:
            calls = enumerate(message["tool_calls"])
            twin["tool_calls"] = [self._call(call, f"tool_calls[{n}]") for n, call in calls]
        if "function_call" in message:
            twin["function_call"] = self._call(message["function_call"], "function_call")
        if "tool_call_id" in message:
            twin["tool_call_id"] = self._id(message["tool_call_id"])
        return twin

    def tool(self, tool: dict[str, Any], place: str) -> dict[str, Any]:
        name = content.function_of(tool).get("name")
        if type(name) is str:
            return content.with_function(tool, name=self.mark(place, name))
        return {**tool, "name": self.mark(place, str(tool.get("type", "")))}

    def document(self, document: dict[str, Any], place: str) -> dict[str, Any]:
        """Only the body has to arrive: whether to show a title is the template's choice."""
        texts = {key: value for key, value in document.items() if type(value) is str}
        key = "text" if "text" in texts else max(texts, key=lambda key: len(texts[key]), default="text")
        return {**document, key: self.mark(place, texts.get(key, ""))}

    def _text(self, text: str, place: str, role: str) -> str:
        outline = self.cuts.outline(text, role)
        if outline == (WORDS,):
            return self.mark(place, text)
        if tags := [piece for piece in outline if type(piece) is str]:
            place = f"the text beside {tags[-1]!r} in {place}"
        return "".join(
            piece if isinstance(piece, str) else self.mark(place, text, piece == THOUGHT) for piece in outline
        )

    def _part(self, part: Any, number: int, role: str) -> Any:
        place = f"content[{number}]"
        if type(part) is str:
            return self._text(part, place, role)
        if content.is_media(part):
            return {**_hollow(part), PART: number}
        text = content.words(part)
        thought = content.part_type(part) in content.THOUGHT_KEYS
        mark = self.mark("reasoning", text, optional=True) if thought else self._text(text, place, role)
        return {**part, content.words_key(part): mark}

    def _data(self, data: Any) -> Any:
        """Data with its strings marked, or else a stand-in that has one."""
        before = len(self.marks)
        twin = self._leaves(data) if isinstance(data, dict | list | tuple) else None
        return twin if len(self.marks) > before else {"value": self.mark("content", "")}

    def _leaves(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: item if key == "type" else self._leaves(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._leaves(item) for item in value]
        return self.mark("content", value) if type(value) is str and value else value

    def _call(self, call: dict[str, Any], place: str) -> dict[str, Any]:
        function = content.function_of(call)
        name = self.mark(place, function["name"])
        given = function.get("arguments")
        arguments: Any = {"key": self.mark(f"the arguments of {place}", "")}
        if content.is_blank(given):
            arguments = ""
        elif type(given) is str:
            arguments = json.dumps(arguments)
        elif type(given) is not dict:
            arguments = [arguments]
        twin = content.with_function(call, name=name, arguments=arguments)
        return {**twin, "id": self._id(call["id"])} if "id" in call else twin

    def _id(self, given: Any) -> Any:
        """Equal ids stay equal, and each keeps its length and whether it is all letters and digits."""
        if type(given) is not str or not given:
            return given
        number = self.ids.setdefault(given, len(self.ids))
        return str(number).rjust(len(given), "i" if given.isalnum() else "_")


def _hollow(media: dict[str, Any]) -> dict[str, Any]:
    """Without the payload, which may be megabytes."""
    return {
        key: _hollow(value) if type(value) is dict else "x" if type(value) is str and key != "type" else value
        for key, value in media.items()
    }
