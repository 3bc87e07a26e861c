"""Learns how a template writes reasoning, and what switches it."""

import re
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from chatplate.conversation import Message
from chatplate.conversation.samples import ANSWER, ANSWERING, ASKING, TOOLS, calling, results
from chatplate.probing.alignment import ANY, beyond, first_atom
from chatplate.probing.markers import MARKER, shared_start
from chatplate.probing.prober import Prober, after_question

_REASONING, _OLD_REASONING = "Tzqthought", "Tzqearlier"
_ABOUT_THINKING = re.compile("think|thought|reason", re.IGNORECASE)
_EMPTY_PAIR = re.compile(rf"((?:{MARKER.pattern})\w*\s*)(?=({MARKER.pattern}))")
_NEGATED = re.compile("(skip|disable|no)_")
# For a template that only asks for reasoning in its system text, or, as DeepSeek R1's, only cuts it out.
_USUAL_TAGS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("Here is my thought process:", "Here is my response:"),  # Granite 3.2
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),  # Apriel
)
# What models write around reasoning and their templates do not, by a marker in the template's source.
_MODELS_ALSO_WRITE: dict[str, dict[str, Any]] = {
    "<response></response>": {"answer_openers": ("<response>",), "strays": ("</response>",)},  # Granite 3.3
    "[END FINAL RESPONSE]": {"strays": ("[END FINAL RESPONSE]",)},  # Apriel
    "<|extra_4|>": {"answer_openers": ("<answer>",), "strays": ("</answer>",)},  # Hunyuan
    "<channel|>": {"strays": ("<|channel>thought", "<channel|>")},  # Gemma 4
    "<|channel|>": {  # gpt-oss
        "answer_openers": (f"<|channel|>final{ANY}<|message|>", "<|channel|>commentary<|message|>"),
        "asides": (f"<|channel|>{ANY}<|message|>", f"to={ANY}<|message|>"),
    },
}


@dataclass(frozen=True)
class Switch:
    """The variable that turns thinking on and off."""

    variable: str
    on: bool  # the value that turns thinking on
    default: bool | None  # whether thinking is on when the variable is unset; None: that is a third state
    prompt_on: str  # the generation prompt
    prompt_off: str
    elsewhere: bool  # it also changes text before the generation prompt


@dataclass(frozen=True)
class ReasoningFormat:
    """A reply is `open + reasoning + close`, then the answer or the calls."""

    open: str
    close: str
    # The turns whose reasoning field is written: "last" (the final message), "calls" (a call since the last
    # user message), "earlier" (before the last user message). Empty if the template only knows the tags.
    kept: tuple[str, ...] = ()
    empty: str = ""  # what stands for the block in a final message that has no reasoning
    opened: bool = False  # the default generation prompt leaves the block open
    switch: Switch | None = None
    answer_openers: tuple[str, ...] = ()  # other ways to open the answer after it
    asides: tuple[str, ...] = ()  # headers of text that is neither an answer nor a call, so is reasoning
    strays: tuple[str, ...] = ()  # markers that mean nothing at the end of a reply

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def is_open_after(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.open.strip())

    def skip_in(self, reply: str) -> str:
        """`reply` without the empty block, or the part of one, that leads it."""
        rest = reply
        for marker in (self.open.strip(), self.close.strip()):
            if rest.lstrip().startswith(marker):
                rest = rest.lstrip().removeprefix(marker)
        return reply if rest == reply else rest.removeprefix(self.close[len(self.close.rstrip()) :])


def reply_in(turn: str, prompt: str, reasoning: ReasoningFormat | None) -> str:
    """The part of a rendered turn that a model writes after `prompt` and its reasoning."""
    reply = beyond(turn, prompt)
    # Where the prompt adds a turn of instructions, the two part ways before the header that both end with.
    if MARKER.fullmatch(header := first_atom(reply)) and prompt.rstrip().endswith(header):
        reply = reply.partition(header)[2]
    return reasoning.skip_in(reply) if reasoning else reply


def probe_reasoning(prober: Prober) -> ReasoningFormat | None:
    """None if the template shows no sign of reasoning."""
    prompt = after_question(prober, generation_prompt=True)
    switch, source = _probe_switch(prober), prober.renderer.script.source
    variables = {switch.variable: switch.on} if switch else None
    prompt_on = after_question(prober, generation_prompt=True, variables=variables) if switch else prompt
    plain = after_question(prober, [ANSWERING], variables=variables).partition(ANSWER)[0]

    history = [_thinking(ANSWERING, _OLD_REASONING), ASKING, _thinking(ANSWERING)]
    chat = prober.render([ASKING, *history], variables=variables) or ""
    after_call = partial(after_question, prober, [_thinking(calling(1)), *results(1)], variables=variables)
    call = after_call(tools=TOOLS) or after_call()
    seen = {"last": _REASONING in chat, "calls": _REASONING in call, "earlier": _OLD_REASONING in chat}

    tags = (
        _written_tags(after_question(prober, history[-1:], variables=variables), prompt_on, plain)
        or _written_tags(_thinking_part(prober), prompt_on, plain)
        or _call_tags(call, prompt_on)
        or _prompted_tags(prompt_on, prompt, plain, switch.prompt_off if switch else "", call)
        or next((tags for tags in _USUAL_TAGS if tags[1] in source), None)
    )
    if tags is None:
        return None
    return ReasoningFormat(
        *tags,
        kept=tuple(turn for turn, written in seen.items() if written),
        empty=_empty_block(plain, *tags),
        opened=ReasoningFormat(*tags).is_open_after(prompt),
        switch=switch,
        **next((more for marker, more in _MODELS_ALSO_WRITE.items() if marker in source), {}),
    )


def _empty_block(lead: str, opening: str, closing: str) -> str:
    """The block, or the part of one, in the text that leads an answer."""
    if not MARKER.fullmatch(closing.strip()) and opening.strip() not in lead:
        return ""  # a block that is closed by a new header looks like the turn's own header
    start = min(
        (lead.find(tag.strip()) for tag in (opening, closing) if tag.strip() in lead), default=len(lead)
    )
    block = lead[start:]
    return _through(block, closing.strip()) if closing.strip() in block else block


def _thinking(message: Message, reasoning: str = _REASONING) -> Message:
    return {**message, "reasoning_content": reasoning}


def _thinking_part(prober: Prober) -> str:
    """The turn, if the template takes reasoning as a part of the content rather than printing the list."""
    parts: list[Any] = [{"type": "thinking", "thinking": _REASONING}, {"type": "text", "text": ANSWER}]
    turn = after_question(prober, [{"role": "assistant", "content": parts}], fit=False)
    return "" if re.search(f"['\"]{ANSWER}", turn) else turn


def _probe_switch(prober: Prober) -> Switch | None:
    def prompt(variables: dict[str, Any], generation_prompt: bool = True) -> str:
        return prober.render([ASKING], variables=variables, generation_prompt=generation_prompt) or ""

    names = sorted(filter(_ABOUT_THINKING.search, prober.renderer.program.variables))
    for name in sorted(names, key=lambda name: not name.endswith(("think", "thinking", "reasoning"))):
        value = not _NEGATED.match(name)
        on, off = prompt({name: value}), prompt({name: not value})
        printed = on.count(str(value)) > off.count(str(value))  # so it is a level or a budget
        if not (on and off) or on == off or printed:
            continue
        bare_on, bare_off = prompt({name: value}, False), prompt({name: not value}, False)
        return Switch(
            name,
            on=value,
            default={on: True, off: False}.get(prompt({})),
            prompt_on=on.removeprefix(shared_start(on, bare_on)),
            prompt_off=off.removeprefix(shared_start(off, bare_off)),
            elsewhere=bare_on != bare_off,
        )
    return None


def _written_tags(turn: str, prompt: str, plain: str) -> tuple[str, str] | None:
    """The tags around the reasoning of an answer."""
    lead, found, rest = turn.partition(_REASONING)
    between, answered, _ = rest.partition(ANSWER)
    if not (found and answered and between.strip()):
        return None
    closer, answer_lead = first_atom(between), beyond(plain, prompt)
    if closer in answer_lead and MARKER.fullmatch(closer):
        between = _through(between, closer)
    elif answer_lead.strip():
        between = between.removesuffix(answer_lead)
    opening = _opening(lead, prompt, closer)
    return (opening, between) if opening.strip() and between.strip() else None


def _call_tags(turn: str, prompt: str) -> tuple[str, str] | None:
    """The tags around the reasoning of a call, which is all that some templates keep."""
    lead, found, rest = turn.partition(_REASONING)
    closer = first_atom(rest)
    if not (found and MARKER.fullmatch(closer)):
        return None
    opening = _opening(lead, prompt, closer)
    return (opening, _through(rest, closer)) if opening.strip() else None


def _through(text: str, marker: str) -> str:
    """`text` up to the end of `marker` and of the whitespace after it."""
    return text[: len(text) - len(text.partition(marker)[2].lstrip())]


def _opening(lead: str, prompt: str, closer: str) -> str:
    if (own := beyond(lead, prompt)).strip():
        return own
    if (prompted := beyond(prompt, lead)).strip() and closer not in prompted:
        return prompted
    markers = list(MARKER.finditer(lead))
    return lead[markers[-1].start() :] if markers else ""


def _prompted_tags(*texts: str) -> tuple[str, str] | None:
    """The tags that a generation prompt, or an answer with no reasoning, opens or closes."""
    for text in texts:
        if found := re.search(r"</?([\w:]*(?:think|thought|reason)\w*)>", text):
            tag = found[1]
            opened = re.search(rf"<{tag}>\n?", text)
            return opened[0] if opened else f"<{tag}>", f"</{tag}>"
        for opening, closing in _EMPTY_PAIR.findall(text):
            if _ABOUT_THINKING.search(opening):
                return opening, closing
    return None
