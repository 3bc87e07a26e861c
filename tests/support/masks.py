"""Conversations to train on, in which each text says who wrote it, and masks as text."""

from itertools import groupby

from tests.support.conversations import assistant, call, result, system, tool, user

TOOLS = [
    tool("tide", "The tide.", port={"type": "string", "description": "A port."}),
    tool("wind", "The wind.", days={"type": "integer", "description": "How many."}),
]
# The assistant's texts start with "my", and all others with "their".
_CALL = assistant("", tool_calls=[call({"port": "myport"})])
_BOTH = assistant("", tool_calls=[call({"port": "myport"}), call({"days": 4321}, "wind", "f5g6h7i8j")])
_WIND = {**result("theirwind", "f5g6h7i8j"), "name": "wind"}
_ASK, _AGAIN, _ONE, _TWO = (
    user("theirquestion"),
    user("theirreply"),
    assistant("myfirst"),
    assistant("mysecond"),
)

CONVERSATIONS = {
    "plain": ([system("theirrules"), _ASK, _ONE, _AGAIN, _TWO], None),
    "tool": ([_ASK, _CALL, result("theirtide"), _ONE, _AGAIN, _TWO], TOOLS),
    "parallel": ([_ASK, _BOTH, result("theirtide"), _WIND, _ONE], TOOLS),
    "data": ([_ASK, _CALL, result({"theirheight": 1.875}), _ONE], TOOLS),
    "text beside a call": ([_ASK, {**_CALL, "content": "myaside"}, result("theirtide"), _ONE], TOOLS),
    "reasoning": (
        [_ASK, {**_ONE, "reasoning_content": "myidea"}, _AGAIN, {**_TWO, "reasoning_content": "mydoubt"}],
        None,
    ),
}


def runs(template, ids, mask):
    """The text of each run of tokens, and whether it is trained."""
    decode = template.variant().encoder.tokenizer.decode
    pairs = groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return [(decode([token for token, _ in run]), bool(trained)) for trained, run in pairs]


def trained(template, ids, mask):
    return [text for text, is_trained in runs(template, ids, mask) if is_trained]


def shown(template, ids, mask):
    """The text, with ⟦ and ⟧ round what is trained."""
    return "".join(f"⟦{text}⟧" if is_trained else text for text, is_trained in runs(template, ids, mask))
