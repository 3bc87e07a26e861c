"""A conversation as sequences to train on.

A trained token is one that the model would have sampled, after the prompt that it would have had, up to and
with the token that stops it.
"""

import warnings
from itertools import pairwise
from typing import TYPE_CHECKING, Literal
from weakref import WeakKeyDictionary

from chatplate.conversation import Message, Request
from chatplate.conversation.samples import ANSWERING, ASKING, TOOLS, calling, results, sample_chat, sentinel
from chatplate.errors import Error, MessageError
from chatplate.prompt import Prompt
from chatplate.tokens.mask import Reply
from chatplate.training.asides import parted_reasoning, rounds
from chatplate.training.sampled import as_sampled, joined_calls
from chatplate.training.splice import Part, Splice, cut, dropped_reasoning, until

if TYPE_CHECKING:
    from chatplate.variant import Variant

type Train = Literal["all", "last"]

_USUAL_ORDER = {
    ("system", "user"),
    ("user", "assistant"),
    ("assistant", "user"),
    ("assistant", "tool"),
    ("tool", "tool"),
    ("tool", "assistant"),
}
# Past this many turns in one sample, a turn that is like one already checked is not rendered again.
_CHECKED_TURNS = 8
_KEEPS: WeakKeyDictionary[Variant, dict[tuple[bool, ...], bool]] = WeakKeyDictionary()


def sequence(prompt: Prompt, train: Train = "all") -> Prompt:
    """The whole conversation as the template writes it, with the stop tokens that it leaves out."""
    chosen = _chosen(prompt, train)
    if not any(message.get("role") == "assistant" for message in prompt.conversation.messages):
        raise MessageError("there is nothing to train: the conversation has no assistant message")
    if not chosen:
        warnings.warn("there is nothing to train: `weight` or `train` leaves out every turn", stacklevel=3)
    if (index := parted_reasoning(prompt, chosen)) is not None:
        cause = 'the template drops the text beside this call, as reasoning: use samples, or train="last"'
        raise MessageError(cause, index)
    replies = _replies(prompt, chosen)
    for reply in replies:
        if dropped_reasoning(prompt, reply):
            cause = (
                'the template drops this turn\'s reasoning: use samples, which keeps it, or train="last"'
                if prompt.format.reasoning
                else 'the template has no place for reasoning, not even with train="last": remove it, '
                "or use samples, which trains the answer alone and reports that"
            )
            raise MessageError(cause, prompt.origins[reply.message][0])
    return _with_stops(prompt, replies)


def samples(prompt: Prompt, train: Train = "all") -> list[Prompt]:
    """One sequence where the template keeps history as it was, and several where it rewrites it."""
    chosen = _chosen(prompt, train)
    if not chosen:
        return []
    if parted_reasoning(prompt, _turns(prompt)) is not None:
        return [one for part in rounds(prompt, chosen) for one in _turn_by_turn(part, _chosen(part, "all"))]
    if _keeps_history(prompt):
        whole = until(prompt, chosen[-1] + 1, False)
        replies = _replies(whole, chosen)
        if not (prompt.format.reasoning and any(dropped_reasoning(whole, reply) for reply in replies)):
            return [_with_stops(whole, replies, prompt)]
    return _turn_by_turn(prompt, chosen)


def _turns(prompt: Prompt) -> list[int]:
    """The positions of the assistant's turns, but for fillers."""
    messages, origins = prompt.conversation.messages, prompt.origins
    return [n for n, message in enumerate(messages) if message.get("role") == "assistant" and origins[n]]


def _chosen(prompt: Prompt, train: Train) -> list[int]:
    """The positions of the turns to train."""
    if train not in ("all", "last"):
        raise Error(f'train must be "all" or "last", not {train!r:.40}')
    turns, origins = _turns(prompt), prompt.origins
    chosen = list(filter(prompt.is_chosen, turns))
    return chosen if train == "all" else [n for n in chosen if origins[n][-1] == origins[turns[-1]][-1]]


def _replies(prompt: Prompt, positions: list[int]) -> list[Reply]:
    by_position = {reply.message: reply for reply in prompt.replies}
    return [prompt.taught(by_position[position]) for position in positions]


def _with_stops(prompt: Prompt, replies: list[Reply], whole: Prompt | None = None) -> Prompt:
    if whole in (None, prompt) and not any(reply.missing for reply in replies):
        prompt.trained = replies
        return prompt
    parts: list[Part] = []
    trained, place, shift = [], 0, 0
    for reply in replies:
        trained.append(reply.moved(shift))
        if reply.missing:
            parts += cut(prompt, place, reply.text_end), Part(reply.missing)
            place, shift = reply.end, shift + reply.text_end + len(reply.missing) - reply.end
            trained[-1] = trained[-1]._replace(end=reply.end + shift, missing="")
    if not place or prompt.text[place:].strip():
        parts.append(cut(prompt, place))
    return Splice(whole or prompt, len(prompt.conversation.messages), parts, trained)


def _turn_by_turn(prompt: Prompt, chosen: list[int]) -> list[Prompt]:
    """From the last turn back. A turn joins the next sample, if that starts with all that the turn saw."""
    messages = prompt.conversation.messages
    joined = {joined_calls(prompt, position) for position in chosen}
    found: list[Prompt] = []
    kept: set[tuple[object, ...]] = set()  # the kinds of turn that the newest sample has been seen to keep
    located: dict[int, Reply] = {}
    for position in reversed(chosen):
        if position in joined:
            continue
        host = found[-1] if found else None
        kind = host and _kind(messages, position, host.trained[-1].message, host.trained[0].message)
        if host and kind in kept and len(host.trained) >= _CHECKED_TURNS:
            located = located or {reply.message: reply for reply in host.replies}
            reply = located.get(position)
            reply = reply and prompt.taught(reply)
            if reply and not (reply.missing or (prompt.format.reasoning and dropped_reasoning(host, reply))):
                host.trained.append(reply)
                continue
        turn = as_sampled(prompt, position)
        if host and kind and host.text.startswith(turn.text[: turn.trained[0].end]):
            host.trained.append(turn.trained[0])
            kept.add(kind)
        else:
            found.append(turn)
            kept, located = set(), {}
    for sample in found:
        sample.trained.reverse()
        vars(sample).pop("replies", None)
    return found[::-1]


def _kind(messages: list[Message], position: int, following: int, last: int) -> tuple[object, ...]:
    """All that a template is likely to go by, when it rewrites a past turn."""
    message = messages[position]
    neighbours = tuple(one.get("role") for one in messages[max(0, position - 1) : following])
    return neighbours, frozenset(key for key, value in message.items() if value), following == last


def _keeps_history(prompt: Prompt) -> bool:
    """Whether a probe with the same features shows that one rendering will do. That saves two a turn."""
    chat = prompt.conversation
    roles = [message.get("role") for message in chat.messages]
    if chat.documents or prompt.is_steered or roles[0] == "assistant" or not prompt.request.fit:
        return False
    if not _USUAL_ORDER.issuperset(pairwise(roles)) or not all(prompt.origins):
        return False
    if any(message["role"] in ("system", "developer") for message in prompt.fitted.given.messages[1:]):
        return False  # fitting may have moved it into a turn that came before
    reasons = False
    has_tags = prompt.encoder.tracer.is_sought_in
    for message in chat.messages:
        if message["role"] == "assistant":
            content = message.get("content") or ""
            if type(content) is not str or has_tags(content) or not (content or "tool_calls" in message):
                return False
            reasons = reasons or "reasoning_content" in message
    features = (roles[0] == "system", bool(chat.tools), "tool" in roles, reasons)
    known = _KEEPS.setdefault(prompt.variant, {})
    if features not in known:
        known[features] = _probe_keeping(prompt.variant, *features)
    return known[features]


def _probe_keeping(variant: Variant, system: bool, tools: bool, calls: bool, reasons: bool) -> bool:
    def varied(message: Message, number: int) -> Message:
        # Mistral Nemo writes the tools before any question that equals the last.
        if message["role"] == "user":
            return {**message, "content": sentinel(number)}
        thinks = reasons and number % 3 and message["role"] == "assistant"
        return {**message, "reasoning_content": sentinel(number)} if thinks else message

    work = [calling(1), *results(1), calling(2, content=sentinel(1)), *results(2)] if calls else []
    chat = [*sample_chat("S" * system), ASKING, ANSWERING, ASKING, *work, ANSWERING, ASKING, *work, ANSWERING]
    chat = [varied(message, number) for number, message in enumerate(chat, 2)]
    try:
        prompt = variant.prompt(Request(chat, TOOLS if tools else None))
        found = [*_turn_by_turn(prompt, _chosen(prompt, "all")), sequence(prompt)]
    except Error:
        return False
    return len({(one.text, *(reply[:2] for reply in one.trained)) for one in found}) == 1
