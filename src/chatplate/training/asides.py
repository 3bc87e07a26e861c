"""Text beside a call, on a template that takes it for reasoning.

gpt-oss writes such text in its analysis channel, and drops it once an answer follows. Fitting then keeps it
as an answer of its own, which is right for a prompt, but is not what the model wrote.
"""

from collections.abc import Iterator
from dataclasses import replace

from chatplate.conversation import Request
from chatplate.conversation.samples import ANSWER, ASKING, TOOLS, calling, results
from chatplate.fitting.edits.calls import text_as_reasoning
from chatplate.fitting.rules import TEXT_APART
from chatplate.prompt import Prompt


def parted_reasoning(prompt: Prompt, chosen: list[int]) -> int | None:
    """The caller's first message, among these turns, whose text has been made an answer in that way."""
    if TEXT_APART not in prompt.fitted.steps or not prompt.format.reasoning:
        return None
    chat = [ASKING, calling(1, content=ANSWER), *results(1)]
    if len({prompt.variant.prompt(Request(one, TOOLS)).text for one in (chat, text_as_reasoning(chat))}) > 1:
        return None
    return next((prompt.origins[position][-1] for position in chosen if prompt.calls_after(position)), None)


def rounds(prompt: Prompt, chosen: list[int]) -> Iterator[Prompt]:
    """The conversation up to the end of each run of calls. Only that run and its answer are to be trained."""
    given = prompt.fitted.given
    wanted = {index for position in chosen for index in prompt.origins[position]}
    history = [{**m, "train": False} if m["role"] == "assistant" else m for m in given.messages]
    last = max(wanted)
    turns: list[int] = []
    for index, message in enumerate(given.messages[: last + 1]):
        turns += [index] * (index in wanted)
        goes_on = message["role"] == "tool" or message.get("tool_calls")
        if turns and (not goes_on or index == last):
            messages = [given.messages[n] if n in turns else history[n] for n in range(turns[-1] + 1)]
            end = len(messages) - (not messages[-1].get("tool_calls"))
            messages[:end] = text_as_reasoning(messages[:end])
            yield prompt.variant.prompt(
                replace(prompt.request, messages=messages, tools=given.tools, documents=given.documents)
            )
            turns = []
