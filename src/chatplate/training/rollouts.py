"""Adds messages to token ids that a model has sampled, which rendering the whole chat again would change.

What comes between a reply and the next prompt is taken from a short stand-in for the chat so far.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate, takewhile
from typing import Any

from chatplate.conversation import Message, listed, plain_message
from chatplate.conversation.samples import ANSWERING, ASKING, NAMES, RESULTS, calling
from chatplate.errors import MessageError
from chatplate.probing.markers import atoms
from chatplate.prompt import Prompt
from chatplate.replies import ReplyParser
from chatplate.tokens import token_ids
from chatplate.tokens.mask import Reply
from chatplate.training.splice import until

type Render = Callable[[list[Message]], Prompt]


def extend(
    render: Render, prompt_ids: Iterable[int], reply_ids: Iterable[int], messages: Iterable[Any]
) -> list[int]:
    ids = token_ids(prompt_ids, "prompt_ids must be token ids")
    sampled = token_ids(reply_ids, "reply_ids must be token ids")
    new = [plain_message(message, index) for index, message in enumerate(listed(messages, "messages"))]
    if not new:
        raise MessageError("there is nothing to add: give the results of the calls, or a user's message")
    for index, message in enumerate(new):
        if message.get("role") == "assistant":
            raise MessageError("an assistant's turn is sampled, not added: give only the new messages", index)

    first = render([ASKING])
    tokenizer = first.encoder.tokenizer
    said = tokenizer.decode(sampled)
    turn = _stand_in(first, said, new)
    prompt, reply = _bridge(render, [], turn, new)
    # Command R7B numbers its results, and ChatGLM its rounds. Only for those is the history read.
    longer, later = _bridge(render, _history([int("tool_calls" in turn), 0]), turn, new)
    if longer.text[later.text_end :] != prompt.text[reply.text_end :]:
        prompt, reply = _bridge(render, _history(_call_counts(first, tokenizer.decode(ids))), turn, new)
    if NAMES[0] in prompt.text[reply.end :]:
        raise MessageError("the template writes a result's name, and the reply shows none: give it a name", 0)

    start = _resumption(prompt, reply, said)
    parts = prompt.encoder.split(prompt.text[start:], {place - start for place in prompt.injected})
    # After a control token, so that SentencePiece treats the text as it would in the whole prompt.
    last = tokenizer.decode(sampled[-1:])
    known = (text for text in (last, prompt.format.turn.end) if text in prompt.encoder.controls.texts)
    lead = next((["", text] for text in known if tokenizer.token_id(text) is not None), [])
    ids += sampled
    ids += tokenizer.encode([*lead, *parts], bos=False)[bool(lead) :]
    return ids


def _stand_in(first: Prompt, said: str, new: list[Message]) -> Message:
    """A turn that the new messages could follow."""
    answers = [message for message in new if message.get("role") == "tool"]
    if not answers:
        return ANSWERING
    made = _calls_in(first, said)
    if {answer.get("tool_call_id") for answer in answers} != {call["id"] for call in made}:
        names = [call["function"]["name"] for call in made] + [NAMES[0]] * len(answers)
        made = [
            {"id": answer.get("tool_call_id"), "function": {"name": answer.get("name", name)}}
            for answer, name in zip(answers, names, strict=False)
        ]
    return _calling([(call["id"], call["function"]["name"]) for call in made])


def _calling(calls: list[tuple[str | None, str]]) -> Message:
    [model] = calling(1)["tool_calls"]
    made = [
        {**({"id": id} if id else {}), "type": "function", "function": {**model["function"], "name": name}}
        for id, name in calls
    ]
    return {**calling(1), "tool_calls": made}


def _calls_in(first: Prompt, reply: str) -> list[dict[str, Any]]:
    parser = ReplyParser(first.format, first.text, first.fitted.given.tools, first.stop)
    return parser.parse(reply).get("tool_calls") or []


def _call_counts(first: Prompt, prompt: str) -> list[int]:
    """For each past reply in a prompt, how many calls it made."""
    finder = first.encoder.finder
    replies = finder.headers().split(prompt)[1:-1]
    return [len(_calls_in(first, finder.stop.split(reply, 1)[0])) for reply in replies]


def _history(call_counts: list[int]) -> list[Message]:
    """What follows the first question, in a chat whose past replies made this many calls."""
    history = []
    for turn, count in enumerate(call_counts):
        ids = [f"p{turn:05}{number:03}" for number in range(count)]
        answers = [
            {"role": "tool", "tool_call_id": id, "name": NAMES[1], "content": RESULTS[0]} for id in ids
        ]
        history += [_calling([(id, NAMES[1]) for id in ids]), *answers] if count else [ANSWERING, ASKING]
    return history


def _bridge(
    render: Render, history: list[Message], turn: Message, new: list[Message]
) -> tuple[Prompt, Reply]:
    """The prompt of a stand-in chat, and where the turn is in it."""
    place = len(history) + 1
    try:
        prompt = render([ASKING, *history, turn, *new])
    except MessageError as error:
        raise MessageError(error.cause, max(0, error.index - place - 1) if error.index else None) from None
    own = [position for position, origins in enumerate(prompt.origins) if place in origins]
    if len(own) != 1:
        raise MessageError("the template takes one call in a turn, so these results cannot follow one reply")
    reply = next(reply for reply in prompt.replies if reply.message == own[0])
    if any(message.get("role") not in ("tool", "user") for message in new):
        for text in takewhile(lambda text: text.start < reply.text_end, prompt.texts):
            if text.message is not None and (origin := max(prompt.origins[text.message], default=0)) > place:
                raise MessageError("the template would put this before the reply", origin - place - 1)
    return prompt, reply


def _resumption(prompt: Prompt, reply: Reply, said: str) -> int:
    """Where the stand-in's text goes on from what was sampled, which may or may not hold its stop token."""
    text, closing = prompt.text, prompt.text[reply.text_end : reply.end]
    for written in (*reversed(list(accumulate(atoms(closing)))), *prompt.stop):
        if said.endswith(written) and text.startswith(written, reply.text_end):
            return reply.text_end + len(written)
    stop = next((stop for stop in (*prompt.stop, prompt.format.turn.end) if stop and said.endswith(stop)), "")
    if not stop:
        return reply.text_end
    # It stopped at another token, which then stands for the template's. But GLM's opens the next turn.
    opens_next = not reply.missing and until(prompt, reply.message + 1, False).replies[-1].missing
    return reply.end - len(atoms(closing)[-1]) if opens_next and not closing.endswith(stop) else reply.end
