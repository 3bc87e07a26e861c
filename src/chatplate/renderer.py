"""One compiled template with its model's special tokens."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from chatplate.conversation.messages import REASONING_KEYS, Conversation
from chatplate.engine import Program, compile_source
from chatplate.errors import MessageError

# Planted after the text to continue, to find where the prompt ends. Templates can see it, so it has to be
# the one that transformers plants. Its final space shows whether the template trims.
_CUT = "CONTINUE_FINAL_MESSAGE_TAG "


class TemplateSource(Protocol):
    """A template's text in some dialect. Immutable and picklable."""

    @property
    def dialect(self) -> str: ...

    @property
    def source(self) -> str: ...

    @property
    def name(self) -> str: ...

    def compile(self) -> Program:
        """A program that takes transformers' context: `messages`, `tools`, `bos_token` and the rest."""
        ...


@dataclass(frozen=True)
class JinjaSource:
    source: str
    name: str = "<template>"
    dialect: str = "jinja"

    def compile(self) -> Program:
        return compile_source(self.source, self.name)


class Renderer:
    """Renders a chat as it is given, with no fitting."""

    def __init__(self, script: TemplateSource, special_tokens: Mapping[str, str]) -> None:
        self.script = script
        self.special_tokens = dict(special_tokens)
        self.program = script.compile()

    def render(self, chat: Conversation) -> str:
        if chat.hidden:
            return self._hide(chat)
        if chat.continue_final_message:
            return self._continue(chat)
        context: dict[str, Any] = self.special_tokens.copy()
        context["messages"] = chat.messages
        context["tools"] = chat.tools
        context["documents"] = chat.documents
        context["add_generation_prompt"] = chat.add_generation_prompt
        if chat.variables:
            context.update(chat.variables)
        return self.program.run(context)

    def _hide(self, chat: Conversation) -> str:
        """The template is given each hidden tag with a secret word inside, which the prompt then loses."""
        secret = f"zq{os.urandom(8).hex()}"

        def hidden(value: Any) -> Any:
            if type(value) is list:
                return [
                    {**part, "text": hidden(part["text"])} if type(part) is dict and "text" in part else part
                    for part in value
                ]
            for tag in chat.hidden if type(value) is str else ():
                value = value.replace(tag, tag[0] + secret + tag[1:])
            return value

        messages = [{**m, "content": hidden(m["content"])} if m.get("content") else m for m in chat.messages]
        return self.render(replace(chat, messages=messages, hidden=())).replace(secret, "")

    def _continue(self, chat: Conversation) -> str:
        index = len(chat.messages) - 1
        final = dict(chat.messages[index])
        key = chat.continue_final_message if isinstance(chat.continue_final_message, str) else "content"
        text = final.get(key)
        keys = [k for k in REASONING_KEYS if final.get(k) == text] if key in REASONING_KEYS else [key]
        if isinstance(text, list | tuple):
            parts = final[key] = list(text)
            places = [i for i, part in enumerate(parts) if isinstance(part, dict) and "text" in part]
            text = parts[places[-1]]["text"] if places else None
            if isinstance(text, str):
                parts[places[-1]] = {**parts[places[-1]], "text": text + _CUT}
        elif isinstance(text, str):
            final.update(dict.fromkeys(keys, text + _CUT))
        if not isinstance(text, str):
            raise MessageError(f"there is no text under {key!r} to continue", index)
        if self.script.dialect == "jinja" and not any(k in self.script.source for k in keys):
            raise MessageError(f"the template never reads {key!r}, so it cannot be continued", index)

        prompt = self.render(
            replace(chat, messages=[*chat.messages[:-1], final], continue_final_message=False)
        )
        cut = prompt.rfind(_CUT.strip())
        if cut < 0 or text.strip() not in prompt:
            raise MessageError("the template drops or changes this text, so it cannot be continued", index)
        return prompt[:cut] if prompt.startswith(_CUT, cut) else prompt[:cut].rstrip()
