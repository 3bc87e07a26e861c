"""Where a reply ends."""

from collections.abc import Mapping

from chatplate.formats.layout import BOS, Layout, fill
from chatplate.formats.markers import MARKER


def stop_strings(layout: Layout, special_tokens: Mapping[str, str]) -> tuple[str, ...]:
    """The marker that closes an answer or, if there is none, the text that opens the next question."""
    past = layout.assistant.close
    if _names_its_channel(layout):
        # A past turn's marker also closes the reasoning, in the middle of a reply.
        live = (layout.last_assistant or layout.assistant).close + layout.tail("assistant").ending
        past, closer = "", live.removeprefix(past)
    else:
        closer = past
    for marker in reversed(MARKER.findall(closer)):
        if marker != BOS and (text := fill(marker, special_tokens).strip()):
            return (text,)

    opening = fill(past + layout.user.open, special_tokens).rstrip()
    if MARKER.match(opening.lstrip()):
        return (opening.lstrip(),)
    # Words keep the line break before them, so that they can still be said within a line.
    return (opening,) if any(map(str.isalpha, opening)) else ()


def _names_its_channel(layout: Layout) -> bool:
    """Whether the generation prompt leaves the turn's header for the model to finish."""
    header, prompt = layout.assistant.open, layout.generation_prompt
    markers = MARKER.findall(layout.user.open)
    return bool(prompt and markers) and header.startswith(prompt) and markers[-1] in header[len(prompt) :]
