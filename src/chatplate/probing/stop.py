"""Where a reply ends."""

import re
from collections.abc import Mapping

from chatplate.conversation.samples import ANSWER, ANSWERING, ASKING
from chatplate.probing.layout import BOS, EOS, Layout, fill
from chatplate.probing.markers import MARKER
lazy from chatplate.probing.calls import ToolFormat
lazy from chatplate.probing.prober import Prober
lazy from chatplate.probing.reasoning import ReasoningFormat

_ANSWERED = [ASKING, ANSWERING]


def probe_stop(
    prober: Prober, layout: Layout | None, tools: ToolFormat | None, reasoning: ReasoningFormat | None
) -> tuple[str, ...]:
    """What ends an answer and what ends a turn of calls, but nothing that comes around reasoning."""
    ends = answer_ends(layout, prober.renderer.special_tokens) if layout else _marker_after_answer(prober)
    tags = (reasoning.open, reasoning.close) if reasoning else ()
    # Command R7B's `<|END_RESPONSE|>` closes an answer, but comes before the token that ends the turn.
    has_own_end = tools and not (layout and tools.end in layout.assistant.close)
    found = dict.fromkeys((*ends, tools.end) if tools and has_own_end else ends)
    return tuple(end for end in found if end and not any(end in tag for tag in tags))


def _marker_after_answer(prober: Prober) -> tuple[str, ...]:
    """For a template with no layout, such as one that renders only with tools."""
    prompt = prober.render(_ANSWERED) or prober.render(_ANSWERED, tools=[], fit=False) or ""
    marker = MARKER.match(prompt.partition(ANSWER)[2].lstrip())
    return (marker[0],) if marker else ()


def answer_ends(layout: Layout, special_tokens: Mapping[str, str]) -> tuple[str, ...]:
    """The marker that closes an answer or, if there is none, the text that opens the next question."""
    close = closing = layout.assistant.close
    if _closes_parts_of_a_reply(layout):
        final = (layout.last_assistant or layout.assistant).close + layout.tail("assistant").ending
        close, closing = "", final.removeprefix(close)
    # The last marker ends the turn. One before it may close only the text, which calls can follow.
    closing, eos, _ = closing.partition(EOS)
    markers = [marker for marker in MARKER.findall(closing) if marker != BOS] or _odd_marker(closing)
    if ends := [text for marker in (*markers[-1:], eos) if (text := fill(marker, special_tokens).strip())]:
        return tuple(dict.fromkeys(ends))

    opening = fill(close + layout.user.open, special_tokens).rstrip()
    if MARKER.match(opening.lstrip()):
        return (opening.lstrip(),)
    # Words keep the line break before them, so that they can still be said within a line.
    opening = re.split(r"\d", opening)[0].rstrip()  # a round's number changes
    end = opening if any(map(str.isalpha, opening)) else fill(EOS, special_tokens)
    return (end,) if end else ()


def _odd_marker(text: str) -> list[str]:
    """One run of letters and signs, such as `[e~[`, is a control token too."""
    words = text.split()
    odd = len(words) == 1 and not words[0][0].isalnum() and any(map(str.isalpha, words[0]))
    return words if odd and "{{" not in text else []


def _closes_parts_of_a_reply(layout: Layout) -> bool:
    """Whether the model finishes its own headers, and so closes its reasoning like any other message."""
    header, prompt = layout.assistant.open, layout.generation_prompt
    markers = MARKER.findall(layout.user.open)
    unfinished = (
        bool(prompt and markers) and header.startswith(prompt) and markers[-1] in header[len(prompt) :]
    )
    return unfinished and layout.assistant.close == layout.user.close
