"""Where a reply and its parts begin and end, as the template's `Format` has it."""

import re

from chatplate.format import Format
from chatplate.probing.alignment import WORDS, markers_in


class Boundaries:
    def __init__(self, format: Format) -> None:
        turn, tools = format.turn, format.tools
        self.reasoning = reasoning = turn.reasoning
        self.answer_opening = turn.answer_open if turn.answer_open.strip() else ""
        self.gap = "" if self.answer_opening else turn.answer_open  # the space after `ASSISTANT:`
        self.answer_openers = _spellings(turn.answer_open) + list(
            reasoning.answer_openers if reasoning else ()
        )
        self.reasoning_openers = _spellings(reasoning.open) if reasoning else []
        if tools and tools.after_content and tools.opening.endswith(tools.after_content):
            # Llama 4 puts a turn's text inside the opening of its calls.
            self.answer_openers.append(tools.opening.removesuffix(tools.after_content))
        self.turn_ends = [*markers_in(turn.answer_close + turn.past_close), turn.end, turn.call_end]
        self.turn_ends += reasoning.strays if reasoning else ()

        # For gpt-oss one reply is several turns: of reasoning, of text, and of a call.
        header = turn.header_with_tools.text
        joints = [reasoning.close if reasoning else "", tools.separator + tools.before if tools else ""]
        ends = [text.partition(header)[0] for text in joints if markers_in(header) and header in text]
        self.new_turns = [header, *("".join(markers_in(end)[-1:]) + header for end in ends)] if ends else []

        # What follows a header is the reply's only if it opens the reasoning. YandexGPT has `[SEP]` there.
        headers = [
            one.text + ("" if reasoning else one.opening.rstrip())
            for one in (turn.header, turn.header_with_tools, turn.header_after_result)
        ]
        self._anchors = list(dict.fromkeys(anchor for text in headers if text for anchor in _anchors(text)))

    def reply_so_far(self, prompt: str) -> str:
        """The end of `prompt` that already belongs to the reply: an open block, or a prefilled answer."""
        start = end = 0
        for anchor in self._anchors:
            if (place := prompt.rfind(anchor, start)) >= 0:
                start, end = place, max(end, place + len(anchor))
        if end:
            return prompt[end:].lstrip()
        return self.reasoning.open + " " if self.reasoning and self.reasoning.is_open_after(prompt) else ""


def _spellings(opener: str) -> list[str]:
    """A model can begin a channel's name and start over, as in Gemma 4's `<|channel><|channel>thought`."""
    channel = re.match(r"\s*(<[^<>]+>)\w", opener)
    return [opener, channel[1] + WORDS + opener] if channel else [opener]


def _anchors(header: str) -> list[str]:
    """What to look for in a prompt. Each marker counts alone, as a prefilled turn's header can differ."""
    markers = markers_in(header)
    return [*markers, header[header.rfind(markers[-1]) :]] if markers else [header]
