"""Every change that fitting can make, in the order in which changes are made."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from chatplate.conversation import Conversation, Message
from chatplate.conversation.content import function_of
from chatplate.fitting.delimiters import Delimiters
from chatplate.fitting.edits import calls, contents, tools, turns


@dataclass(frozen=True, eq=False)
class Rule:
    name: str  # stable, and shared by rules that differ only in a role or a key
    description: str
    edit: Callable[[Conversation], Conversation]


type Steps = tuple[Rule, ...]
RULES: list[Rule] = []


def apply(steps: Steps, chat: Conversation) -> Conversation:
    for rule in steps:
        chat = rule.edit(chat)
    return chat


def reshape(
    chat: Conversation, wanted: Callable[[Rule], bool] = bool, rules: Iterable[Rule] = RULES
) -> tuple[Conversation, Steps]:
    """Applies the rules that are wanted, and lists them. Only those that change something are asked about."""
    applied = []
    for rule in rules:
        edited = rule.edit(chat)
        if edited != chat and wanted(rule):
            chat = edited
            applied.append(rule)
    return chat, tuple(applied)


def in_order(rules: Collection[Rule]) -> Steps:
    return tuple(rule for rule in RULES if rule in rules)


def _chat(name: str, description: str, edit: Callable[..., Conversation], *options: Any) -> Rule:
    RULES.append(Rule(name, description, partial(edit, *options)))
    return RULES[-1]


def _turns(name: str, description: str, edit: Callable[..., list[Message]], *options: Any) -> Rule:
    return _chat(name, description, lambda chat: chat.with_messages(edit(*options, chat.messages)))


def _each(name: str, description: str, edit: Callable[..., Message], *options: Any) -> Rule:
    bound = partial(edit, *options)
    return _turns(name, description, lambda messages: list(map(bound, messages)))


def _calls(name: str, description: str, edit: Callable[[calls.Call], calls.Call]) -> Rule:
    return _each(name, description, calls.each_call, edit)


def _tools(name: str, description: str, edit: Callable[[tools.Tool], tools.Tool]) -> Rule:
    return _chat(name, description, tools.each_tool, edit)


# These spell the same thing in the usual way, so they are tried on any chat that needs fitting.
EMPTY_ARGUMENTS = _calls("empty-arguments", "empty arguments became {}", calls.blank_as_empty)
_each("legacy-function", "the function API became tool calls and results", calls.modern_calls)
_each("refusal", "the refusal became content", contents.refusal_as_content)
NO_EMPTY_CALLS = _each("empty-list", "an empty tool_calls was removed", calls.no_empty_calls)
NO_EMPTY_LISTS = _chat("empty-list", "an empty list of tools or documents was removed", tools.no_empty_lists)
_calls("call-form", "the call was wrapped as a function", calls.wrapped)
_tools("tool-form", "tools were wrapped as functions", tools.wrapped)
OBJECT_SCHEMAS = _tools("tool-form", "parameters given as JSON text became an object", tools.parsed_schema)
TOOL_DEFAULTS = _tools("tool-defaults", "tools were given their missing, empty fields", tools.completed)
STANDARD_PARTS = _each("part-type", "parts became text parts or reasoning", contents.standard_parts)
DATA_AS_JSON = _each("data-content", "data was written as JSON", contents.data_as_json)
_each("unknown-role", "the role became the nearest one that the template has", turns.known_role)
RESULT_ORDER = _turns("result-order", "results were put in the order of their calls", calls.results_in_order)
CALL_IDS = _turns("call-id", "calls and results were given ids", calls.linked_results)
RESULT_NAME = _turns("result-name", "the result was given its function's name", calls.named_results)
USUAL = frozenset(RULES)

DEVELOPER = _each("developer-role", "developer became system", turns.renamed, "developer", "system")
SHORT_IDS = _turns("call-id", "call ids were rewritten as 9 letters and digits", calls.short_ids)
NAMING_IDS = _turns("call-id", "call ids were rewritten to name their functions", calls.naming_ids)
RESULT_AS_JSON = _each("data-content", "the result was written as JSON", contents.result_as_json)
PLAIN_SCHEMAS = _tools("schema-form", "references and optional types were spelled out", tools.plain_schema)
SCHEMA_NOTES = _chat("schema-note", "a schema went into its tool's description", tools.schemas_as_notes)
CALLS_AS_TEXT = _each("call-as-text", "calls were written into the content, as JSON", calls.calls_as_text)
RESULT_AS_USER = _each("result-as-user", "the result became a user turn", turns.result_as_user)
NO_EMPTY_TURNS = _turns("empty-turn", "an empty message was removed", turns.no_empty_turns)
LATE_SYSTEM = _turns("late-system", "system text joined the nearest user turn", turns.late_system_as_user)
_turns("system-first", "system text joined the first system message", turns.system_first)
SYSTEM_AS_USER = _turns("system-as-user", "system text joined the nearest user turn", turns.system_as_user)
ROLES = ("system", "user", "assistant", "tool")
MERGE = {
    role: _turns("merge-turns", f"{role} messages in a row were merged", turns.merged_runs, role)
    for role in ROLES
}
USER_FIRST = _turns("user-first", "an empty user turn now opens the chat", turns.user_first)
ONE_CALL = _turns("one-call-a-turn", "each call got a turn of its own", calls.one_call_a_turn)
TEXT_AS_REASONING = _turns(
    "text-as-reasoning", "text beside calls became their reasoning", calls.text_as_reasoning
)
TEXT_APART = _turns("text-before-calls", "text beside calls got a turn of its own", calls.text_before_calls)
USER_BETWEEN = _turns(
    "filler-turn",
    "an empty user turn parts two assistant turns",
    turns.between,
    *["assistant"] * 2,
    "user",
    "",
)
REPLY_BETWEEN = tuple(  # Ministral 3 refuses an empty answer, but takes a space
    _turns(
        "filler-turn",
        "a blank assistant turn follows a result",
        turns.between,
        "tool",
        "user",
        "assistant",
        text,
    )
    for text in ("", " ")
)

TOOL_PLACES = (
    _tools("tool-form", "tools were unwrapped", function_of),
    _chat("tool-place", "an empty system message makes room for the tools", tools.with_system_message),
    _chat("tool-place", "tools went into the system message, as JSON", tools.in_system_message),
    _chat("tool-place", "tools were passed as `functions`", tools.as_variable, "functions", True),
    _chat(
        "tool-place", "tools were passed as `available_tools`", tools.as_variable, "available_tools", False
    ),
    _chat("tool-place", "tools were passed as `xml_tools`", tools.as_variable, "xml_tools", False),
)
OBJECT_ARGUMENTS = _calls("arguments-object", "arguments became an object", calls.arguments_as_object)
STRING_ARGUMENTS = _calls("arguments-string", "arguments became a JSON string", calls.arguments_as_string)
TEXT_VALUES = _calls("arguments-text", "the values of arguments became text", calls.values_as_text)
FLAT_CALLS = _calls("call-form", "the call was unwrapped", calls.flattened)
EMPTY_CONTENT = _each("null-content", "missing content became empty", contents.missing_as_empty)
NULL_CONTENT = _each("null-content", "empty content became null", contents.empty_as_null)
NO_CONTENT = _each("null-content", "empty content was removed", contents.empty_as_absent)
MEDIA_NAMES = tuple(
    _each("part-type", f"media parts were typed like image{suffix}", contents.media_named, suffix)
    for suffix in ("", "_url")
)
AS_STRING = {
    role: _each("content-string", "text parts became one string", contents.parts_as_string, role)
    for role in ROLES
}
AS_PARTS = {
    role: _each("content-parts", "the text became a part", contents.string_as_parts, role) for role in ROLES
}
RESULT_ROLES = tuple(
    _each("result-role", f"the role tool became {role}", turns.renamed, "tool", role)
    for role in ("ipython", "observation", "function", "tool_response", "tool_results")
)
EMPTY_REASONING = _each("empty-reasoning", "reasoning was declared empty", contents.empty_reasoning)
REASONING_PLACES = (
    *(
        _each("reasoning-key", f"reasoning was passed as {key}", contents.reasoning_under, key)
        for key in ("reasoning", "thought", "tool_plan")
    ),
    _each("reasoning-key", "reasoning was passed as a thinking part", contents.reasoning_as_part),
)


def for_tags(delimiters: Delimiters, chat: Conversation) -> tuple[Steps, ...]:
    """The ways to keep a text that holds a tag at which the template cuts: "The </think> tag ends it."."""
    text = repr(chat.messages)
    tags = tuple(tag for tag in (*delimiters.tags, *delimiters.prefixes) if repr(tag)[1:-1] in text)
    if not tags:
        return ()

    def apart(chat: Conversation) -> Conversation:
        return chat.with_messages(
            [contents.reasoning_apart(delimiters.split_reasoning, m) for m in chat.messages]
        )

    declared = replace(EMPTY_REASONING, edit=lambda chat: EMPTY_REASONING.edit(apart(chat)))
    hidden = Rule(
        "hidden-tag",
        "a tag was kept from the template, which cuts text there",
        lambda chat: replace(apart(chat), hidden=tags),
    )
    return (declared,), (hidden,)
