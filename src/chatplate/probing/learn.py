"""Learns a template's Layout from the text that it writes between marked messages."""

import re
import time
from typing import NamedTuple

from chatplate.probing.layout import BOS, Layout, SystemPlace, Tail, Turn
from chatplate.probing.markers import MARKER, endings, shared_end, shared_start
from chatplate.probing.prober import Prober
from chatplate.probing.samples import ISO_DATE, Samples, describe, marked_chat

_CHECKED_CHATS = ("U", "SU", "UA", "SUA", "UAU", "SUAU", "UAUA", "SUAUA", "UAUAU", "SUAUAU")
_CLOSER = re.compile(rf"\s*(?:{MARKER.pattern})?\s*")
_LEADING_BOS = re.compile(rf"(?:\s*{re.escape(BOS)})?")


class Learned(NamedTuple):
    layout: Layout | None
    problem: str | None  # why there is no layout, or where it is not the template's equal


class _NoLayoutError(Exception):
    pass


def learn_layout(prober: Prober) -> Learned:
    samples = Samples(prober)
    try:
        layout = _with_system(samples, _without_system(samples))
    except _NoLayoutError as error:
        return Learned(None, str(error))
    layout = _simplified(_with_trims(samples, _with_later_system(samples, layout)))
    return Learned(layout, _difference(samples, layout))


def _without_system(samples: Samples) -> Layout:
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


def _with_system(samples: Samples, layout: Layout) -> Layout:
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


def _with_later_system(samples: Samples, layout: Layout) -> Layout:
    if gaps := samples.gaps("SUASU"):
        turn = Turn(gaps[3].removeprefix(layout.assistant.close), gaps[4].removesuffix(layout.user.open))
        candidate = layout._replace(later_system=turn._replace(trim=samples.trim("SUASU", 3)))
        if candidate.write(marked_chat("SUASU"), True) == samples.prompt("SUASU"):
            return candidate
    return layout


def _with_trims(samples: Samples, layout: Layout) -> Layout:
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


def _difference(samples: Samples, layout: Layout) -> str | None:
    for chat in _CHECKED_CHATS:
        for generation_prompt in (True, False):
            prompt = samples.prompt(chat, generation_prompt)
            written = layout.write(marked_chat(chat), generation_prompt)
            if prompt is not None and prompt != written:
                place = len(shared_start(prompt, written))
                found, expected = (text[place : place + 40] for text in (prompt, written))
                return (
                    f"its text depends on more than the roles: in {describe(chat)} it writes "
                    f"{found!r} where other chats suggest {expected!r}. "
                    "Only the template itself gives its exact prompts"
                )
    if time.strftime(ISO_DATE, time.localtime(time.time() - 86400)) in (samples.prompt("U") or ""):
        return "it writes yesterday's date, which a copy would freeze: take that out of the template"
    return None
