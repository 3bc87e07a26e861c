"""A chat that has a request's shapes in several places, where each probe has one shape in one place.

It shows what a template drops by position. Mistral Nemo keeps the system text only if the user speaks last,
and DeepSeek V3 keeps the text beside its first call only. A real prompt may hide that, as when the same words
stand elsewhere in it.
"""

from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.conversation.samples import ROLES, TOOLS, calling, results, sentinel
from chatplate.fitting.shapes import BITS, ENDINGS


def trial_chat(shapes: int) -> Conversation:
    def some(letters: str, shape: str) -> str:
        return letters if shapes & BITS[shape] else ""

    work = some("CC", "call")
    exchange = some("U", "user") + some("U", "user-user") + work + some("A", "assistant")
    letters = some("S", "system") + some("S", "system-system")
    letters += some(work[:1] + "A", "assistant-first") + exchange
    letters += some("A", "assistant-assistant") + some("S", "late-system")
    letters += some(some("UC", "user-after-result") + exchange, "assistant")

    count = 2 if shapes & BITS["parallel-calls"] else 1
    messages: list[Message] = []
    for number, letter in enumerate(letters):
        if letter == "C":
            messages += calling(count, content=some(sentinel(number), "text-beside-call")), *results(count)
        else:
            messages.append({"role": ROLES[letter], "content": sentinel(number)})
    while len(messages) > 1 and not shapes & ENDINGS[messages[-1]["role"]]:
        messages.pop()
    return plain_conversation(messages, TOOLS if shapes & BITS["tools"] else None)
