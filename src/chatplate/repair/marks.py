"""Puts `{% generation %}` marks round the assistant's turns, with no change to the author's text.

The prompt is rendered into a variable, and written out again in pieces. Where to cut it is learned from our
own masks. Markers are sought in a second rendering, in which no message spells one.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from chatplate.conversation import Conversation, Request
from chatplate.engine import GENERATION_MARKS
from chatplate.errors import MessageError, TemplateError
from chatplate.prompt import Prompt
from chatplate.repair.cases import TRAINING_CASES, Case
from chatplate.repair.frames import Frame, expression
from chatplate.variant import Variant

_MARK = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_VARIES = re.compile(r"\d|tide|wind|Question|Result|Rule")  # from one turn to the next: names, ids and texts
_CONTEXT = 24

_BEFORE = """\
{#- For training: a header opens the assistant's turn, which ends after a stop or before another's turn. #}
{%- set fit_turns = namespace(prompts=[], blanked=[], done=0,
    headers=$headers,
    stops=$stops,
    others=$others,
    not_headers=$false) %}
{%- for message in messages %}
    {%- set blank = namespace(text=message.content) %}
    {%- for marker in fit_turns.headers + fit_turns.stops + fit_turns.others
        if dict is defined and message.content is string and marker | trim %}
        {%- set blank.text = blank.text.replace(marker | trim, '_' * (marker | trim | length)) %}
    {%- endfor %}
    {%- set differs = message.content is string and blank.text != message.content %}
    {%- set fit_turns.differ = fit_turns.differ or differs %}
    {%- set fit_turns.blanked = fit_turns.blanked
        + [dict(message, content=blank.text) if differs else message] %}
{%- endfor %}
{%- for messages in ([messages, fit_turns.blanked] if fit_turns.differ else [messages]) %}
{%- set fit_whole %}"""
_AFTER = """\
{%- endset %}
{%- set fit_turns.prompts = fit_turns.prompts + [fit_whole] %}
{%- endfor %}
{%- set fit_whole, fit_blank = fit_turns.prompts[0], fit_turns.prompts[-1] %}
{%- set fit_blank = fit_blank if fit_blank | length == fit_whole | length else fit_whole %}
{%- set fit_turns.text = fit_blank %}
{%- for text in fit_turns.not_headers %}
    {%- set fit_turns.text = fit_turns.text.replace(text, '_' ~ text[1:]) %}
{%- endfor %}
{#- llama.cpp has no use for marks, and lacks both dict() and find(). #}
{%- for message in messages if message.role == 'assistant' and dict is defined %}
    {%- set text, done = fit_turns.text, fit_turns.done %}
    {%- set turn = namespace(at=text | length, start=none, stop='',
        end=text.removesuffix($ending) | length) %}
    {%- for header in fit_turns.headers if text.find(header, done, turn.at + header | length) >= 0 %}
        {%- set turn.at = text.find(header, done) %}
        {%- set turn.start = turn.at + header | length %}
    {%- endfor %}
    {#- Calls that were parted from their text may have no header. #}
    {%- for stop in fit_turns.stops if fit_turns.goes_on and fit_blank.find(stop, done, turn.at) >= 0 %}
        {%- set turn.start = done %}
    {%- endfor %}
    {%- set fit_turns.goes_on = message.fit_goes_on %}
    {%- for marker in fit_turns.others + fit_turns.stops
        if turn.start and fit_blank.find(marker, turn.start, turn.end + marker | length) >= 0 %}
        {%- set turn.end = fit_blank.find(marker, turn.start) %}
        {%- set turn.stop = marker if marker in fit_turns.stops else '' %}
    {%- endfor %}
    {%- if turn.start %}
        {%- set turn.end = [turn.start, turn.end] | max %}
        {%- set fit_turns.done = turn.end + turn.stop | length %}
        {%- set is_skipped = message.fit_filler or message.weight == 0 or message.train is false %}
        {%- set end = turn.start if is_skipped else turn.end if message.fit_goes_on else fit_turns.done %}
        {{- fit_whole[done:turn.start] }}
        {%- if end > turn.start %}
            {% generation %}{{ fit_whole[turn.start:end] }}{% endgeneration %}
        {%- endif %}
        {{- fit_whole[end:fit_turns.done] }}
    {%- endif %}
{%- endfor %}
{{- fit_whole[fit_turns.done:] }}"""

type Spans = list[tuple[int, int]]


def has_marks(source: str) -> bool:
    return bool(_MARK.search(source))


def has_our_marks(source: str) -> bool:
    return "fit_turns" in source


def without_marks(source: str) -> str:
    """Each becomes a block that does nothing, and takes the same whitespace."""
    return _MARK.sub(lambda mark: mark[1] + ("endif" if mark[2] else "if true") + mark[3], source)


def has_wrong_marks(variant: Variant) -> bool:
    """SmolLM3's take in the header, which the model never writes, and LLaVA's leave out the stop token."""
    if not has_marks(variant.renderer.script.source):
        return False
    prompts = ((trained_prompt(variant, case)) for case in TRAINING_CASES)
    return any(marked_spans(variant, one.conversation) != trained_spans(one) for one in prompts if one)


def trained_spans(prompt: Prompt) -> Spans:
    return [(reply.start, reply.end) for reply in prompt.trained if reply.start < reply.end]


def trained_prompt(variant: Variant, case: Case) -> Prompt | None:
    with suppress(MessageError, TemplateError):
        prompt = variant.prompt(Request(case.chat.messages, case.chat.tools, trusted=True))
        return prompt if prompt.trained else None
    return None


def marked_spans(variant: Variant, chat: Conversation) -> Spans:
    """Where the template's own marks are in its prompt."""
    chat = replace(chat, variables={**(chat.variables or {}), GENERATION_MARKS: ("\0", "\0")})
    spans: Spans = []
    place = 0
    for number, text in enumerate(variant.renderer.render(chat).split("\0")):
        if number % 2 and text:
            start = spans.pop()[0] if spans and spans[-1][1] == place else place
            spans.append((start, place + len(text)))
        place += len(text)
    return spans


def generation_marks(variant: Variant) -> Frame | None:
    """None if it has marks of its own, or nothing that shows where a turn starts."""
    if has_marks(variant.renderer.script.source):
        return None
    prompts = list(filter(None, (trained_prompt(variant, case) for case in TRAINING_CASES)))
    if not (headers := _distinct(header for prompt in prompts for header in _headers(prompt))):
        return None
    turn = variant.format.turn
    known = _distinct((turn.end, turn.call_end, *variant.format.stop, *variant.model.end_tokens))
    stops, others, endings = [], [], []
    for prompt in prompts:
        for reply in prompt.replies:
            rest = prompt.text[reply.end :]
            if stop := [one for one in known if prompt.text.endswith(one, reply.text_end, reply.end)]:
                stops.append(stop[-1])
            elif reply.message == len(prompt.conversation.messages) - 1:
                endings.append(rest)
            elif prompt.conversation.messages[reply.message + 1]["role"] != "assistant":
                others.append(_constant(rest))
    others = _distinct(others)
    lists = {
        "headers": headers,
        "stops": _distinct(stops),
        "others": [one for one in others if not any(one.startswith(o) for o in others if o != one)],
        "false": _distinct(text for prompt in prompts for text in _false_headers(prompt, headers)),
    }
    lists["false"] = [
        text for text in lists["false"] if not any(_opens_a_reply(text, p, headers) for p in prompts)
    ]
    tokens = variant.renderer.special_tokens
    texts = {name: f"[{', '.join(expression(one, tokens) for one in lists[name])}]" for name in lists}
    before = re.sub(r"\$(\w+)", lambda name: texts[name[1]], _BEFORE)
    after = _AFTER.replace("$ending", expression(next(iter(endings), ""), tokens))
    return Frame("The assistant's turns are marked for training.", before, after)


def _distinct(texts: Iterable[str]) -> list[str]:
    """Shortest first, so that of two that match at one place, the longer is the last to."""
    return sorted({text for text in texts if text.strip()}, key=lambda text: (len(text), text))


def _constant(text: str) -> str:
    """Its start, as far as that is the same in every chat."""
    return _VARIES.split(text[: len(text) - len(text.lstrip()) + _CONTEXT])[0].rstrip()


def _headers(prompt: Prompt) -> Iterator[str]:
    """Each reply's header as it stands in this prompt, with what follows of the generation prompt."""
    turn = prompt.format.turn
    texts = (one.text for one in (turn.header, turn.header_with_tools, turn.header_after_result))
    header = re.compile(
        "|".join(r"\s*".join(map(re.escape, text.split())) + r"\Z" for text in texts if text) or "(?!)"
    )
    for reply in prompt.replies:
        if found := header.search(prompt.text, max(0, reply.header_end - 200), reply.header_end):
            yield prompt.text[found.start() : reply.start]


def _false_headers(prompt: Prompt, headers: list[str]) -> Iterator[str]:
    """Headers that open no reply, with what follows. Mistral: `[/TOOL_RESULTS][TOOL_RESULTS]`."""
    for found in re.finditer(
        "|".join(map(re.escape, reversed(headers))), prompt.text[: prompt.replies[-1].start]
    ):
        is_real = any(found.start() < reply.end and reply.start <= found.end() for reply in prompt.replies)
        if not is_real and (context := _constant(prompt.text[found.end() :])):
            yield found[0] + context


def _opens_a_reply(text: str, prompt: Prompt, headers: list[str]) -> bool:
    return any(
        prompt.text.startswith(text, max(0, reply.start - len(header)))
        for reply in prompt.replies
        for header in headers
    )
