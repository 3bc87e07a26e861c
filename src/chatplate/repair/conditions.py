"""Facts about a request that limit a repair, where applying it to every chat would change a sound prompt."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from chatplate.conversation import Conversation
from chatplate.engine import compile_source


class Condition(NamedTuple):
    name: str
    expression: str  # of the request before any repair, but with tools written as text where they must be


type When = tuple[Condition, ...]  # any of these; always, if there are none

_IS_SYSTEM = "['system', 'developer']"
_SYSTEM = f"messages | selectattr('role', 'in', {_IS_SYSTEM}) | list"
_RESULTS = "messages | selectattr('role', 'eq', 'tool')"
# llama.cpp passes no data as a result, and its `select` fails on a text.
_DATA = f"dict is defined and {_RESULTS} | map(attribute='content')"
_ROLES = "messages | map(attribute='role') | join(' ')"
_FIRST = f"(1 if messages[0].role in {_IS_SYSTEM} else 0)"
_TEXTS = "(messages | rejectattr('role', 'eq', 'tool') | rejectattr('tool_calls') | list)"
_CALLING = "(messages | selectattr('tool_calls') | list)"
_OUT_OF_TURN = (
    f"{{0}}[{_FIRST}::2] | rejectattr('role', 'eq', 'user') | list"
    f"\n    or {{0}}[{_FIRST} + 1::2] | selectattr('role', 'eq', 'user') | list"
)

# Of two that serve alike, the earlier is chosen.
CONDITIONS = (
    Condition("has_tools", "true if tools else false"),
    Condition("has_no_tools", "not tools"),
    # Gemma's test for alternation lets any role stand for the assistant. Mistral's skips calls and results.
    Condition("is_out_of_turn", _OUT_OF_TURN.format("messages")),
    Condition("has_text_out_of_turn", _OUT_OF_TURN.format(_TEXTS)),
    Condition("has_several_system", f"{_SYSTEM} | length > 1"),
    Condition("opens_with_system", f"messages[0].role in {_IS_SYSTEM}"),
    Condition("opens_without_system", f"messages[0].role not in {_IS_SYSTEM}"),
    # gpt-oss writes text beside a call as reasoning, which it drops once there is an answer.
    Condition("has_answered_result", f"'tool assistant user' in {_ROLES} ~ ' user'"),
    # Mistral Nemo writes system text only into a user's message that ends the chat.
    Condition("ends_without_user", "messages[-1].role != 'user'"),
    Condition("ends_with_user", "messages[-1].role == 'user'"),
    Condition("ends_with_system", f"messages[-1].role in {_IS_SYSTEM}"),
    Condition("ends_with_result", "messages[-1].role == 'tool'"),
    Condition("has_results", f"{_RESULTS} | list"),
    Condition("has_no_results", f"not {_RESULTS} | list"),
    Condition("has_number_result", f"{_DATA} | select('number') | list"),
    Condition("has_object_result", f"{_DATA} | select('mapping') | list"),
    # DeepSeek V3 writes the text beside its first call only. For Mistral, two such texts are out of turn.
    Condition("has_text_beside_later_call", f"{_CALLING}[1:] | selectattr('content') | list"),
    Condition("has_texts_beside_calls", f"{_CALLING} | selectattr('content') | list | length > 1"),
    # Llama 4 reads the first question in its own way when it puts the tools there.
    Condition(
        "opens_with_parts", f"tools and messages[{_FIRST}:] and messages[{_FIRST}].content is not string"
    ),
)


def holds(condition: Condition, chat: Conversation) -> bool:
    return bool(_compiled(condition)({"messages": chat.messages, "tools": chat.tools}))


@cache
def _compiled(condition: Condition) -> Callable[[dict[str, Any]], str]:
    return compile_source(f"{{{{ 1 if ({condition.expression}) }}}}", condition.name).run
