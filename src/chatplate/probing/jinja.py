"""Writes a Layout as Jinja that transformers and llama-server run alike."""

from chatplate.probing.layout import Layout, Slot, Tail, Turn, pieces

TEXT_MACRO = """\
{%- macro text(content) %}
    {%- if content is string %}
        {{- content }}
    {%- else %}
        {%- for part in content %}
            {{- '' if loop.first else '\\n' }}
            {{- part.text if part.type == 'text' else raise_exception('Only text parts are supported') }}
        {%- endfor %}
    {%- endif %}
{%- endmacro %}"""
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\t": "\\t"})
TRIMMED = {
    "none": "{}",
    "both": "{} | trim",
    "left": "{}.lstrip()",
    "right": "{}.rstrip()",
    "newlines": "{}.strip('\\n')",
    "left_newlines": "{}.lstrip('\\n')",
}
# Exact while questions and answers alternate.
ROUND_NUMBERS = {"round_from_0": "(loop.index0 // 2)", "round_from_1": "(loop.index0 // 2 + 1)"}

Branch = tuple[str, list[str]]  # a condition, or "" for `else`, and its lines


def write_jinja(layout: Layout) -> str:
    lines = [TEXT_MACRO, *_print(_terms(layout.start))]
    if layout.system_place == "own_turn" and not layout.system_user and not layout.first_user:
        lines += _single_loop(layout)
    else:
        lines += _system_then_loop(layout)
    tail = _tail(layout.tail("user"))
    if layout.after_assistant:
        tail = _either("messages[-1].role == 'assistant'", _tail(layout.after_assistant), tail)
    return "\n".join(lines + tail) + "\n"


def _tail(tail: Tail) -> list[str]:
    return _either(
        "add_generation_prompt", _print(_terms(tail.generation_prompt)), _print(_terms(tail.ending))
    )


def _either(condition: str, then: list[str], otherwise: list[str]) -> list[str]:
    if then == otherwise:
        return then
    if then:
        return choice([(condition, then), ("", otherwise)])
    return choice([(condition.replace("==", "!=") if "==" in condition else f"not {condition}", otherwise)])


def _single_loop(layout: Layout) -> list[str]:
    """For a system message that is a turn like any other."""
    lines = []
    if layout.default_system is not None:
        default = _terms(layout.system.open + layout.default_system + layout.system.close)
        lines = choice([("messages[0].role != 'system'", _print(default))])
    first_only = "" if layout.later_system == layout.system else " and loop.first"
    branches = [(f"message.role == 'system'{first_only}", _turn(layout.system))]
    if first_only:
        branches += _later_system(layout)
    return lines + _loop("messages", [*branches, ("message.role == 'user'", _turn(layout.user))], layout)


def _system_then_loop(layout: Layout) -> list[str]:
    """For system text that changes a user turn."""
    given = _around(layout.system, "messages[0].content")
    default = []
    if layout.default_system is not None:
        default = _terms(layout.system.open + layout.default_system + layout.system.close)
    lines = choice(
        [
            ("messages[0].role == 'system'", [_set("system", given), _set("turns", ["messages[1:]"])]),
            ("", [_set("system", default), _set("turns", ["messages"])]),
        ]
    )
    holder, held = "loop.first", ["system"]
    if layout.system_place == "own_turn":
        lines += _print(held)
        held = []
    elif layout.system_place == "first_user":
        refusal = _refuse("'A system message must be followed by a user message'")
        lines += choice([("system and (not turns or turns[0].role != 'user')", refusal)])
    else:
        holder = "loop.index0 == holder"
        lines.append(_set("holder", ["turns | length - 1 if turns and turns[-1].role == 'user' else 0"]))
        refusal = _refuse("'A system message needs a user message after it or at the end'")
        lines += choice([("system and (not turns or turns[holder].role != 'user')", refusal)])

    user, branches = "message.role == 'user'", []
    if layout.system_user or (held and layout.first_user):
        branches.append((f"{user} and {holder} and system", _turn(layout.system_user or layout.user, held)))
    elif held:
        branches.append((f"{user} and {holder}", _turn(layout.user, held)))
    if layout.first_user:
        alone = "" if branches else " and not system"
        branches.append((f"{user} and loop.first{alone}", _turn(layout.first_user)))
    return lines + _loop("turns", [*branches, (user, _turn(layout.user)), *_later_system(layout)], layout)


def _later_system(layout: Layout) -> list[Branch]:
    refusal = _refuse("'Only the first message can be a system message'")
    return [("message.role == 'system'", _turn(layout.later_system) if layout.later_system else refusal)]


def _loop(messages: str, branches: list[Branch], layout: Layout) -> list[str]:
    if layout.last_assistant:
        branches.append(("message.role == 'assistant' and loop.last", _turn(layout.last_assistant)))
    branches.append(("message.role == 'assistant'", _turn(layout.assistant)))
    branches.insert(0, ("message.tool_calls", _refuse("'Tool calls are not supported'")))
    branches.append(("", _refuse("'Unsupported role: ' + message.role")))
    return [f"{{%- for message in {messages} %}}", *indent(choice(branches)), "{%- endfor %}"]


def choice(branches: list[Branch]) -> list[str]:
    lines: list[str] = []
    for condition, body in branches:
        if condition:
            lines += f"{{%- {'elif' if lines else 'if'} {condition} %}}", *indent(body)
        elif body:
            lines += "{%- else %}", *indent(body)
    return [*lines, "{%- endif %}"]


def _turn(turn: Turn, held: list[str] | None = None) -> list[str]:
    return _print(_around(turn, "message.content", held))


def _around(turn: Turn, content: str, held: list[str] | None = None) -> list[str]:
    text = TRIMMED[turn.trim].format(f"text({content})")
    opening = (text if term == "system_again" else term for term in _terms(turn.open))
    return [*opening, *(held or ()), text, *_terms(turn.close)]


def _terms(text: str) -> list[str]:
    return [_slot(piece) if isinstance(piece, Slot) else quote(piece) for piece in pieces(text)]


def _slot(slot: Slot) -> str:
    return (
        f"strftime_now({quote(slot.date_format)})"
        if slot.date_format
        else ROUND_NUMBERS.get(slot.name, slot.name)
    )


def quote(text: str) -> str:
    return f"'{text.translate(_ESCAPES)}'"


def _join(terms: list[str]) -> str:
    # Not `+`, which fails on a model that has no BOS.
    return " ~ ".join(terms) or "''"


def _print(terms: list[str]) -> list[str]:
    return [f"{{{{- {_join(terms)} }}}}"] if terms else []


def _set(name: str, terms: list[str]) -> str:
    return f"{{%- set {name} = {_join(terms)} %}}"


def _refuse(reason: str) -> list[str]:
    return _print([f"raise_exception({reason})"])


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
