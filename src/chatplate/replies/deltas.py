"""Shapes what the parser finds as OpenAI's deltas and messages."""

from hashlib import sha256
from typing import Any

from chatplate.replies.calls import Call

Delta = dict[str, Any]


class Deltas:
    """Collects text and calls, and tidies the whitespace that only sets structure apart from text."""

    def __init__(self, prompt: str) -> None:
        self.is_writing = False  # text came last, rather than structure or nothing
        self._seed = prompt  # of the next id
        self._ready: list[tuple[str, list[Any]]] = []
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
            self._add(key, text)
            self._begun.add(key)
            self._after_structure, self.is_writing = False, True

    def call(self, call: Call) -> None:
        call_id = call.id if call.id and call.id not in self._ids else self._new_id(call)
        function = {"name": call.name, "arguments": call.arguments}
        self._add(
            "tool_calls", {"index": len(self._ids), "id": call_id, "type": "function", "function": function}
        )
        self._ids.add(call_id)

    def take(self) -> list[Delta]:
        ready, self._ready = self._ready, []
        return [{key: items if key == "tool_calls" else "".join(items)} for key, items in ready]

    def _add(self, key: str, item: Any) -> None:
        if self._ready and self._ready[-1][0] == key:
            self._ready[-1][1].append(item)
        else:
            self._ready.append((key, [item]))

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
