"""Shapes what the parser finds as OpenAI's deltas and messages."""

from hashlib import sha256
from typing import Any

from chatplate.replies.calls import Call
from chatplate.replies.events import Arguments, CallStart, Event, Reasoning, Text

Delta = dict[str, Any]


class Deltas:
    """Collects text and calls, and tidies the whitespace that only sets structure apart from text."""

    def __init__(self, prompt: str) -> None:
        self.is_writing = False  # text came last, rather than structure or nothing
        self._seed = prompt  # of the next id
        self._ready: list[Event] = []
        self._begun: set[str] = set()
        self._after_structure = False
        self._from_prompt = 0  # how many of the characters that come next are the prompt's
        self._ids: set[str] = set()

    def skip(self, characters: int) -> None:
        """Leaves out text that the parser holds from the prompt."""
        self._from_prompt = characters
        self._ids.clear()

    def structure(self, text: str) -> None:
        self._from_prompt = max(0, self._from_prompt - len(text))
        self._after_structure, self.is_writing = True, False

    def text(self, key: str, text: str) -> None:
        if self._from_prompt:
            own = text[self._from_prompt :]
            self._after_structure &= not text[: self._from_prompt].strip()
            self._from_prompt, text = max(0, self._from_prompt - len(text)), own
        if self._after_structure and (text := _without_gap(text)) and key in self._begun:
            text = "\n" + text
        if text:
            self._ready.append(Text(text) if key == "content" else Reasoning(text))
            self._begun.add(key)
            self._after_structure, self.is_writing = False, True

    def call(self, call: Call) -> None:
        call_id = call.id if call.id and call.id not in self._ids else self._new_id(call)
        index = len(self._ids)
        self._ready += [CallStart(index, call_id, call.name), Arguments(index, call.arguments)]
        self._ids.add(call_id)

    def take(self) -> list[Event]:
        ready, self._ready = self._ready, []
        return ready

    def _new_id(self, call: Call) -> str:
        """The same for the same prompt and reply, and different in each turn of a chat."""
        self._seed = digest(f"{self._seed}{call}")
        return f"call_{self._seed[:24]}"


def digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()


def _without_gap(text: str) -> str:
    """Drops leading whitespace, but not the indentation of a new line."""
    solid = text.lstrip()
    _, new_line, indentation = text[: len(text) - len(solid)].rpartition("\n")
    return indentation + solid if new_line and solid else solid


def deltas_of(events: list[Event]) -> list[Delta]:
    """OpenAI's deltas. Events that continue one another share a delta."""
    deltas: list[Delta] = []
    for event in events:
        last = deltas[-1] if deltas else {}
        if isinstance(event, Text | Reasoning):
            key = "content" if isinstance(event, Text) else "reasoning_content"
            if key in last:
                last[key] += event.text
            else:
                deltas.append({key: event.text})
        elif isinstance(event, CallStart):
            function = {"name": event.name, "arguments": ""}
            call = {"index": event.index, "id": event.id, "type": "function", "function": function}
            deltas.append({"tool_calls": [call]})
        elif isinstance(event, Arguments):
            if "tool_calls" in last:
                last["tool_calls"][0]["function"]["arguments"] += event.text
            else:
                deltas.append({"tool_calls": [{"index": event.index, "function": {"arguments": event.text}}]})
    return deltas


def message_from(deltas: list[Delta]) -> dict[str, Any]:
    calls = [
        {key: value for key, value in call.items() if key != "index"}
        for delta in deltas
        for call in delta.get("tool_calls", ())
    ]
    content, reasoning = (
        "".join(delta.get(key, "") for delta in deltas) for key in ("content", "reasoning_content")
    )
    message: dict[str, Any] = {"role": "assistant", "content": content or (None if calls else "")}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    return message
