"""Marked plain chats, spelled with a letter for each message: "SUA" is system, user, assistant."""

import re
import time
from functools import cached_property

from jinja2 import nodes

from chatplate.conversation import Message
from chatplate.errors import Error
from chatplate.probing.layout import BOS, EOS, ROUNDS, SYSTEM_AGAIN, TRIMS, Trim, fill
from chatplate.probing.prober import Prober

_ROLES = {"S": "system", "U": "user", "A": "assistant"}
_MARK = re.compile(r"Qz(\d)zq")
_PADDED = "\n \t{}\t \n"
ISO_DATE = "%Y-%m-%d"
_DATE_FORMAT = re.compile(r"[^{}\0]{0,20}%-?[a-zA-Z][^{}\0]{0,40}")


def marked_chat(chat: str) -> list[Message]:
    return [{"role": _ROLES[letter], "content": f"Qz{index}zq"} for index, letter in enumerate(chat)]


def describe(chat: str) -> str:
    return f"a chat of {', '.join(_ROLES[letter] for letter in chat)}"


class Samples:
    """Marked chats as the template renders them, with slots for its BOS, its EOS and the date."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._prompts: dict[tuple[str, bool], str | None] = {}
        self._date_formats = date_formats(prober)
        self._slots: dict[str, str] = {}
        read = prober.renderer.program.variables
        if slots := {name: slot for name, slot in (("bos_token", BOS), ("eos_token", EOS)) if name in read}:
            # A template that does more than print its tokens, such as supply its own, keeps them as text.
            tokens = prober.renderer.special_tokens
            real = self._render(marked_chat("UAU"), True)
            self._slots = slots
            if real is not None and fill(real, tokens) != fill(self.prompt("UAU") or "", tokens):
                self._slots, self._prompts = {}, {}

    def _render(self, messages: list[Message], generation_prompt: bool) -> str | None:
        before = time.localtime()
        prompt = self._prober.render(
            messages, variables=self._slots or None, generation_prompt=generation_prompt
        )
        return prompt and with_date_slots(prompt, self._date_formats, before)

    def prompt(self, chat: str, generation_prompt: bool = True) -> str | None:
        key = chat, generation_prompt
        if key not in self._prompts:
            self._prompts[key] = self._render(marked_chat(chat), generation_prompt)
        return self._prompts[key]

    def split(self, chat: str, generation_prompt: bool = True) -> tuple[str, list[str]]:
        """The messages' indexes in the order that they are written, and the text around them."""
        prompt = self.prompt(chat, generation_prompt) or ""
        if chat[0] == "S":
            head, question, rest = prompt.partition("Qz1zq")
            prompt = head.replace("Qz0zq", SYSTEM_AGAIN, head.count("Qz0zq") - 1) + question + rest
        if self._rounds:
            first, after = self._rounds
            for number in range(first, first + chat.count("U")):
                prompt = prompt.replace(f"{number}{after}Qz", f"{ROUNDS[first]}{after}Qz", 1)
        parts = _MARK.split(prompt)
        return "".join(parts[1::2]), parts[::2]

    @cached_property
    def _rounds(self) -> tuple[int, str] | None:
        """If questions are numbered: the first number, and the text from a number to its question."""
        openings = _MARK.split(self.prompt("UAUAU") or "")[:-1:4]
        if len(openings) == 3 and openings[1] != openings[2]:
            for first in range(len(ROUNDS)):
                after = openings[2].rpartition(str(first + 2))[2]
                if all(text.endswith(f"{number}{after}") for number, text in enumerate(openings, first)):
                    return first, after
        return None

    def gaps(self, chat: str, generation_prompt: bool = True) -> list[str] | None:
        """The text around the messages, if each is written once and in order."""
        order, gaps = self.split(chat, generation_prompt)
        return gaps if order == "0123456789"[: len(chat)] else None

    def trim(self, chat: str, index: int, otherwise: Trim = "none") -> Trim:
        messages = marked_chat(chat)
        mark = messages[index]["content"]
        padded = messages[index]["content"] = _PADDED.format(mark)
        generation_prompt = chat[-1] == "U"
        if bare := self.prompt(chat, generation_prompt):
            prompt = self._render(messages, generation_prompt)
            for name, cut in TRIMS.items():
                if prompt == bare.replace(mark, cut(padded)):
                    return name
        return otherwise

    def why_not(self, chat: str) -> str:
        try:
            self._prober.prompt(marked_chat(chat), variables=self._slots, generation_prompt=True)
        except Error as error:
            cause = getattr(error, "cause", error)
            return f"it does not render {describe(chat)} ({cause}): use a template that takes plain chat"
        return (
            f"it does not write each message once and in order in {describe(chat)}: "
            "use a template that writes whole conversations"
        )


def with_date_slots(text: str, formats: list[str], since: time.struct_time) -> str:
    """For text that was rendered between `since` and now."""
    for moment in {since, time.localtime()}:
        for form in formats:
            text = text.replace(time.strftime(form, moment), f"{{{{today:{form}}}}}")
    return text


def date_formats(prober: Prober) -> list[str]:
    """The formats in which the template might write today's date, longest date first."""
    program, formats = prober.renderer.program, {ISO_DATE}
    if "strftime_now" in program.variables:
        texts = (node.value for node in program.tree.find_all(nodes.Const) if isinstance(node.value, str))
        formats.update(text for text in texts if text.isprintable() and _DATE_FORMAT.fullmatch(text))
    # A day or a month alone is too short to be told from other text.
    lengths = {form: len(time.strftime(form)) for form in sorted(formats)}
    return sorted((form for form in lengths if lengths[form] >= 4), key=lambda form: -lengths[form])
