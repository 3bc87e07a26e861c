"""Fits chats to one template."""

from collections.abc import Iterable, Iterator
from operator import is_
from typing import Any, NamedTuple

from chatplate.conversation import Conversation, conversation_of, is_plain, listed
from chatplate.errors import MessageError
from chatplate.fitting.capabilities import Capabilities
from chatplate.fitting.marking import twin_of
from chatplate.fitting.memo import ENTRY_SIZE, Memo, Node, fingerprint, stable_fingerprint
from chatplate.fitting.planner import Change, Plan, apply, plan_for
from chatplate.fitting.verdict import Fault
from chatplate.renderer import Renderer

UNKNOWN_VARIABLE = "unknown-variable"
_GIVEN_ANYWAY = frozenset({"messages", "tools", "documents", "add_generation_prompt", "raise_exception"})
_HARMS = {
    "dropped": "drops {}",
    "python-value": "would print {} as a Python value",
    "encoded-twice": "would encode {} twice",
    "unknown-role": "does not have {}",
}


class Fitted(NamedTuple):
    chat: Conversation
    changes: tuple[Change, ...]


class Fitter:
    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self.shapes = Capabilities(renderer)
        self.memo = Memo(self.shapes.cuts)

    def fit(self, chat: Conversation) -> Fitted:
        """A chat that `renderer.render` renders whole. Raises MessageError for what cannot be expressed."""
        return self.prepare(
            chat.messages,
            chat.tools,
            chat.documents,
            chat.variables,
            chat.add_generation_prompt,
            chat.continue_final_message,
        )

    def prepare(
        self,
        messages: Iterable[Any],
        tools: Any,
        documents: Any,
        variables: Any,
        add_generation_prompt: bool | None,
        continue_final_message: bool | str,
    ) -> Fitted:
        """`fit(plain_conversation(...))` in one pass."""
        memo = self.memo
        turns, node = memo.walk(messages if type(messages) is list else listed(messages, "messages"))
        settings = (tools, documents, variables, add_generation_prompt, continue_final_message)
        # Only plain, valid settings are ever stored, so finding them proves that these are.
        if known := node.get(memo.settings.get(mark := fingerprint(settings))):
            plan, opens = known
            chat = Conversation(turns, tools, documents, variables, opens, continue_final_message)
        else:
            chat = conversation_of(turns, *settings)
            plan, key = self._plan(chat, node, add_generation_prompt)
            # Tools that had to be made plain are copies, which spares a second walk through them.
            kept = tools is None or (type(tools) is list and all(map(is_, tools, chat.tools or ())))
            if mark and kept and type(continue_final_message) in (bool, str) and is_plain(settings[1:]):
                memo.store(memo.settings, mark, key, len(mark))
        if plan.fault:
            return self._despite(plan.fault, plan, chat)
        return Fitted(apply(plan.steps, chat) if plan.steps else chat, plan.changes)

    def _plan(self, chat: Conversation, node: Node, opens: bool | None) -> tuple[Plan, object]:
        """The plan, and the key that stands for these settings."""
        memo = self.memo
        opens = opens if opens is None else bool(opens)
        settings = (chat.tools, chat.documents, chat.variables, opens, chat.continue_final_message)
        mark = stable_fingerprint(settings)
        key = memo.settings.get(mark) or memo.store(memo.settings, mark, object(), len(mark))
        if known := node.get(key):
            return known[0], key
        plan = plan_for(chat, self.shapes)
        plan = plan._replace(changes=(*plan.changes, *self._unknown_variables(chat)))
        memo.store(node, key, (plan, chat.add_generation_prompt), ENTRY_SIZE * (1 + len(plan.changes)))
        if plan == Plan() and settings == (None, None, None, opens, False):
            memo.store_context(node, opens, self.renderer.context(chat))
        return plan, key

    def _unknown_variables(self, chat: Conversation) -> Iterator[Change]:
        read = self.renderer.program.variables
        for name in chat.variables or ():
            if name not in read and name not in self.renderer.special_tokens:
                names = ", ".join(sorted(read - _GIVEN_ANYWAY - {"strftime_now"})) or "none"
                yield Change(
                    UNKNOWN_VARIABLE,
                    None,
                    f"the template never reads the variable {name!r}; it reads: {names}",
                )

    def _despite(self, fault: Fault, plan: Plan, chat: Conversation) -> Fitted:
        """A template that fails on the twin may want certain words, so the real chat has the last say."""
        if fault.kind in _HARMS:
            raise self._error(fault)
        fitted = apply(plan.steps, chat)
        prompt = self.renderer.render(fitted)
        for mark in twin_of(chat, self.shapes.cuts).marks:
            if not mark.optional and mark.original.strip() not in prompt:
                raise self._error(Fault("dropped", mark.index, mark.place))
        return Fitted(fitted, plan.changes)

    def _error(self, fault: Fault) -> MessageError:
        name = fault.subject.partition("[")[0]
        if (
            fault.index is None
            and name in ("tools", "documents")
            and name not in self.renderer.program.variables
        ):
            return MessageError(f"the template never reads {name}, so the model would not see them")
        harm = _HARMS[fault.kind].format(fault.subject)
        return MessageError(f"the template {harm}, however the chat is arranged", fault.index)
