"""Mends faults in the author's own text: escapes pasted from JSON, and calls that the sandbox forbids."""

import json
import re
from collections.abc import Iterator

from jinja2 import nodes

from chatplate.engine.parsing import parse

_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))+')

# The end of the text closes anything, so that no stretch is scanned twice.
_STRING = r"""'(?:[^'\\]|\\.?)*+(?:'|\Z)|"(?:[^"\\]|\\.?)*+(?:"|\Z)"""
_CODE = rf"""((?:{_STRING}|[^'"])*?)"""
_TAG = re.compile(
    rf"\{{#.*?(?:#\}}|\Z)|(\{{%[-+]?){_CODE}([-+]?%\}}|\Z)|(\{{\{{-?){_CODE}(-?\}}\}}|\Z)", re.S
)
_CHANGE = re.compile(
    r"\s*set\s+(?P<result>[\w.]+)\s*=\s*(?P<target>\w+(?:\.\w+)?)\.(?P<method>append|extend|insert|pop|update)"
    r"\((?P<arguments>.*)\)\s*",
    re.S,
)
_MUTATING = frozenset("append clear extend insert pop popitem remove reverse setdefault sort update".split())
_PRINTED_CHANGE = re.compile(
    r"""\s*([\w.]+\.(?:append|extend|insert|update)\(.*\))\s*or\s*(?:''|"")\s*""", re.S
)
_HOLDER = "fit_mutable"


def unescaped(text: str) -> str:
    """What the text means as a JSON string. It may have its outer quotes, and bare quotes inside."""
    bare = text.strip()
    is_quoted = len(bare) > 1 and bare[0] == bare[-1] == '"'
    return _ESCAPES.sub(
        lambda run: json.loads(f'"{run[0]}"'), bare[1:-1] if is_quoted else text.removesuffix("\n")
    )


def without_mutation(source: str) -> tuple[str, list[str]]:
    """The text with each `{% set _ = items.append(x) %}` or the like as an assignment, and those calls.

    An assignment lasts only to the end of its loop, so a plain variable moves into a namespace.
    """
    original, source = source, _TAG.sub(_as_statement, source)
    changes = [change for tag in _TAG.finditer(source) if tag[1] and (change := _CHANGE.fullmatch(tag[2]))]
    if not changes:
        return original, []
    tree = parse(source)
    namespaces = {
        node.target.name
        for node in tree.find_all(nodes.Assign)
        if isinstance(node.target, nodes.Name)
        and getattr(getattr(node.node, "node", 0), "name", 0) == "namespace"
    }
    bound = _bound_names(tree)
    targets = {
        target
        for target in (change["target"] for change in changes)
        if (target.partition(".")[0] in namespaces if "." in target else target not in bound)
    }
    moved = sorted(target for target in targets if "." not in target)
    mended = []

    def rewritten(tag: re.Match[str]) -> str:
        if tag[0].startswith("{#"):
            return tag[0]
        start, code, end = tag.group(1, 2, 3) if tag[1] else tag.group(4, 5, 6)
        change = _CHANGE.fullmatch(code) if tag[1] else None
        if (
            change
            and change["target"] in targets
            and (statements := list(_assignments(**change.groupdict())))
        ):
            mended.append(f"{change['target']}.{change['method']}()")
            code = "%}{%".join(f" set {statement} " for statement in statements)
        return start + _held(code, moved) + end

    text = _TAG.sub(rewritten, source)
    if not mended:
        return original, []
    held = ", ".join(f"{name}={name}" for name in moved)
    return f"{{%- set {_HOLDER} = namespace({held}) %}}\n" * bool(moved) + text, list(dict.fromkeys(mended))


def _as_statement(tag: re.Match[str]) -> str:
    """`{{ items.append(x) or '' }}` as a `set`. The empty outputs keep the whitespace round it."""
    change = tag[4] and _PRINTED_CHANGE.fullmatch(tag[5])
    return f"{tag[4]} '' }}}}{{% set _ = {change[1]} %}}{{{{ '' {tag[6]}" if change else tag[0]


def forbidden_calls(tree: nodes.Template) -> Iterator[str]:
    """The name of each call that would change a list or an object."""
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in _MUTATING:
            yield call.node.attr


def _bound_names(tree: nodes.Template) -> set[str]:
    """Loop variables and parameters. They name a part of something else, which no assignment would change."""
    targets = [
        *(loop.target for loop in tree.find_all(nodes.For)),
        *(a for m in tree.find_all(nodes.Macro) for a in m.args),
    ]
    return {
        n.name
        for target in targets
        for n in (target, *target.find_all(nodes.Name))
        if isinstance(n, nodes.Name)
    }


def _assignments(result: str, target: str, method: str, arguments: str) -> Iterator[str]:
    """None for a form that has no such spelling, such as the `pop` of an object."""
    place, _, item = (part.strip() for part in arguments.partition(","))
    if method == "append":
        yield f"{target} = {target} + [{arguments}]"
    elif method == "extend":
        yield f"{target} = {target} + ({arguments}) | list"
    elif method == "update" and not re.match(r"\s*\w+\s*=", arguments):
        yield f"{target} = dict({target}.items() | list + ({arguments}).items() | list)"
    elif method == "insert" and place.isdigit():
        yield f"{target} = {target}[:{place}] + [{item}] + {target}[{place}:]"
    elif method == "pop" and place in ("", "-1", "0"):
        yield f"{result} = {target}[{place or -1}]"
        yield f"{target} = {target}[{'1:' if place == '0' else ':-1'}]"


def _held(code: str, names: list[str]) -> str:
    """With each of these variables read from the namespace. Not a field or a keyword of the same name."""
    if not names:
        return code
    name = f"(?:{'|'.join(names)})"
    words = rf"{_STRING}|[.|]\s*\w+|[(,]\s*{name}\s*=(?!=)|\b({name})\b"
    return re.sub(words, lambda word: f"{_HOLDER}.{word[1]}" if word[1] else word[0], code)
