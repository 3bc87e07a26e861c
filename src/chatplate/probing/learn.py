"""Learns a template's Layout from the text that it writes between sentinels."""

import re
import time
from functools import cached_property
from typing import NamedTuple

from chatplate.conversation import Message
from chatplate.conversation.samples import ROLES, SENTINEL, sample_chat, sentinel
from chatplate.errors import Error
from chatplate.probing.dates import ISO_DATE, date_formats, with_date_slots
from chatplate.probing.layout import (
    BOS,
    EOS,
    ROUNDS,
    SYSTEM_AGAIN,
    TRIMS,
    Layout,
    SystemPlace,
    Tail,
    Trim,
    Turn,
    fill,
)
from chatplate.probing.markers import MARKER, endings, shared_end, shared_start
from chatplate.probing.prober import Prober

_CHECKED_CHATS = ("U", "SU", "UA", "SUA", "UAU", "SUAU", "UAUA", "SUAUA", "UAUAU", "SUAUAU")
_PADDED = "\n \t{}\t \n"
_CLOSER = re.compile(rf"\s*(?:{MARKER.pattern})?\s*")
_LEADING_BOS = re.compile(rf"(?:\s*{re.escape(BOS)})?")


class Learned(NamedTuple):
    layout: Layout | None
    problem: str | None  # why there is no layout, or where it is not the template's equal


class _NoLayoutError(Exception):
    pass


class _Samples:
    """Sample chats as the template renders them, with slots for its BOS, its EOS and the date."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._prompts: dict[tuple[str, bool], str | None] = {}
        self._date_formats = date_formats(prober.renderer.program)
        self._slots: dict[str, str] = {}
        read = prober.renderer.program.variables
        if slots := {name: slot for name, slot in (("bos_token", BOS), ("eos_token", EOS)) if name in read}:
            # A template that does more than print its tokens, such as supply its own, keeps them as text.
            tokens = prober.renderer.special_tokens
            real = self._render(sample_chat("UAU"), True)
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
            self._prompts[key] = self._render(sample_chat(chat), generation_prompt)
        return self._prompts[key]

    def split(self, chat: str, generation_prompt: bool = True) -> tuple[str, list[str]]:
        """The messages' indexes in the order that they are written, and the text around them."""
        prompt = self.prompt(chat, generation_prompt) or ""
        if chat[0] == "S":
            head, question, rest = prompt.partition(sentinel(1))
            prompt = head.replace(sentinel(0), SYSTEM_AGAIN, head.count(sentinel(0)) - 1) + question + rest
        if self._rounds:
            first, after = self._rounds
            for number in range(first, first + chat.count("U")):
                prompt = prompt.replace(f"{number}{after}Qz", f"{ROUNDS[first]}{after}Qz", 1)
        parts = SENTINEL.split(prompt)
        return "".join(parts[1::2]), parts[::2]

    @cached_property
    def _rounds(self) -> tuple[int, str] | None:
        """If questions are numbered: the first number, and the text from a number to its question."""
        openings = SENTINEL.split(self.prompt("UAUAU") or "")[:-1:4]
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
        messages = sample_chat(chat)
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
            self._prober.prompt(sample_chat(chat), variables=self._slots, generation_prompt=True)
        except Error as error:
            cause = getattr(error, "cause", error)
            return f"it does not render {_describe(chat)} ({cause}): use a template that takes plain chat"
        return (
            f"it does not write each message once and in order in {_describe(chat)}: "
            "use a template that writes whole conversations"
        )


def _describe(chat: str) -> str:
    return f"a chat of {', '.join(ROLES[letter] for letter in chat)}"


def learn_layout(prober: Prober) -> Learned:
    samples = _Samples(prober)
    try:
        layout = _with_system(samples, _without_system(samples))
    except _NoLayoutError as error:
        return Learned(None, str(error))
    layout = _simplified(_with_trims(samples, _with_later_system(samples, layout)))
    return Learned(layout, _difference(samples, layout))


def _without_system(samples: _Samples) -> Layout:
    """All that comes before the first message is left in `first_user`."""
    gaps = samples.gaps("UAUAU")
    if gaps is None:
        raise _NoLayoutError(samples.why_not("U" if samples.gaps("U") is None else "UAUAU"))
    head, first_to_assistant, _, to_assistant, to_user, prompted = gaps
    unprompted = (samples.gaps("UAUAU", False) or gaps)[-1]
    answered = samples.gaps("UAUA", False)
    to_last, finished = answered[-2:] if answered else (to_assistant, "")

    assistant_close = _assistant_close(head, to_user, to_assistant, finished)
    user_close = shared_start(to_assistant, to_last, prompted, unprompted)
    if answered and finished.startswith(assistant_close):
        # What ends every chat, such as a generation prompt that is always written, is no part of a turn.
        shorter = unprompted.removesuffix(finished.removeprefix(assistant_close))
        user_close = shorter if user_close.startswith(shorter) else user_close
    user = Turn(to_user.removeprefix(assistant_close), user_close)
    assistant = Turn(to_assistant.removeprefix(user_close), assistant_close)
    tail = Tail(prompted.removeprefix(user_close), unprompted.removeprefix(user_close))
    first_user = Turn(head, first_to_assistant.removesuffix(assistant.open))
    layout = Layout(
        Turn(), user, assistant, tail.generation_prompt, ending=tail.ending, first_user=first_user
    )
    if not answered:
        return layout

    again = samples.gaps("UAUA")
    prompted_again = again[-1] if again else finished
    close = finished.removesuffix(tail.ending)
    if (close + tail.generation_prompt, close + tail.ending) != (prompted_again, finished):
        close = shared_start(assistant_close, prompted_again, finished)
    return layout._replace(
        last_assistant=Turn(to_last.removeprefix(user_close), close),
        after_assistant=Tail(prompted_again.removeprefix(close), finished.removeprefix(close)),
    )


def _assistant_close(head: str, to_user: str, to_assistant: str, finished: str) -> str:
    """The part of the text between an answer and the next question that belongs to the answer.

    Any cut gives the same prompts. This looks for the one that a person would make.
    """
    opening = shared_end(head, to_user)
    if not opening.strip():  # a default system prompt may sit inside the first question's turn
        opening = next(filter(head.__contains__, endings(to_user)))
    close = to_user.removesuffix(opening)
    if finished and to_user.startswith(finished) and finished.startswith(close):
        return finished
    # After a default system prompt, the head also ends with the marker that closes every turn.
    closer = _matched(_CLOSER, shared_start(opening, to_assistant))
    if closer.strip() and not head.startswith(opening):
        return close + closer
    if close or not finished:
        return close
    shared = max(shared_start(to_user, to_assistant), shared_start(to_user, finished), key=len)
    return _matched(_CLOSER, shared)


def _matched(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.match(text)
    return match[0] if match else ""


def _with_system(samples: _Samples, layout: Layout) -> Layout:
    user, first = layout.user, layout.first_user or layout.user
    head = first.open
    order, gaps = samples.split("SUAU")
    if order == "1203":
        start = head.removesuffix(user.open)
        return layout._replace(
            start=start,
            system=Turn(gaps[2].removeprefix(layout.assistant.close + user.open), gaps[3]),
            system_place="last_user",
            first_user=first._replace(open=head.removeprefix(start)),
        )
    if order != "0123":
        raise _NoLayoutError(samples.why_not("SUAU"))

    before, after, to_assistant = gaps[:3]
    default = None
    if head.startswith(before) and head.removeprefix(before).endswith(after):
        default = head.removeprefix(before).removesuffix(after)
    start = head.removesuffix(user.open)
    if default is not None and not (before + after).startswith(head) and before != start:
        start = "" if user.open.startswith(BOS) else _matched(_LEADING_BOS, before)
    if not before.startswith(start):
        start = _matched(_LEADING_BOS, shared_start(head, before))

    place: SystemPlace = "own_turn"
    opening = user.open if after.endswith(user.open) else ""
    system = Turn(before.removeprefix(start), after.removesuffix(opening))
    if user.open and not opening and system.open.startswith(user.open):
        place, opening = "first_user", user.open
        system = system._replace(open=system.open.removeprefix(opening))
    elif not opening:
        opening = shared_end(after, user.open)
        system = system._replace(close=after.removesuffix(opening))
    return layout._replace(
        start=start,
        system=system,
        system_place=place,
        default_system=default if default or system.open or system.close else None,
        first_user=first._replace(open=head.removeprefix(start)),
        system_user=Turn(opening, to_assistant.removesuffix(layout.assistant.open)),
    )


def _with_later_system(samples: _Samples, layout: Layout) -> Layout:
    if gaps := samples.gaps("SUASU"):
        turn = Turn(gaps[3].removeprefix(layout.assistant.close), gaps[4].removesuffix(layout.user.open))
        candidate = layout._replace(later_system=turn._replace(trim=samples.trim("SUASU", 3)))
        if candidate.write(sample_chat("SUASU"), True) == samples.prompt("SUASU"):
            return candidate
    return layout


def _with_trims(samples: _Samples, layout: Layout) -> Layout:
    user = layout.user._replace(trim=samples.trim("UAUAU", 2))
    assistant = layout.assistant._replace(trim=samples.trim("UAUAU", 3))
    holder = 3 if layout.system_place == "last_user" else 1
    return layout._replace(
        user=user,
        assistant=assistant,
        system=layout.system._replace(trim=samples.trim("SUAU", 0)),
        first_user=(layout.first_user or user)._replace(trim=samples.trim("UAUAU", 0)),
        system_user=(layout.system_user or user)._replace(trim=samples.trim("SUAU", holder)),
        last_assistant=(layout.last_assistant or assistant)._replace(
            trim=samples.trim("UAUA", 3, assistant.trim)
        ),
    )


def _simplified(layout: Layout) -> Layout:
    """Without the variations that vary nothing."""
    never_alone = layout.default_system is not None
    return layout._replace(
        first_user=None if never_alone or layout.first_user == layout.user else layout.first_user,
        system_user=None if layout.system_user == layout.user else layout.system_user,
        last_assistant=None if layout.last_assistant == layout.assistant else layout.last_assistant,
        after_assistant=None if layout.after_assistant == layout.tail("user") else layout.after_assistant,
    )


def _difference(samples: _Samples, layout: Layout) -> str | None:
    for chat in _CHECKED_CHATS:
        for generation_prompt in (True, False):
            prompt = samples.prompt(chat, generation_prompt)
            written = layout.write(sample_chat(chat), generation_prompt)
            if prompt is not None and prompt != written:
                place = len(shared_start(prompt, written))
                found, expected = (text[place : place + 40] for text in (prompt, written))
                return (
                    f"its text depends on more than the roles: in {_describe(chat)} it writes "
                    f"{found!r} where other chats suggest {expected!r}. "
                    "Only the template itself gives its exact prompts"
                )
    if time.strftime(ISO_DATE, time.localtime(time.time() - 86400)) in (samples.prompt("U") or ""):
        return "it writes yesterday's date, which a copy would freeze: take that out of the template"
    return None
