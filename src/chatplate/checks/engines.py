"""What each engine does to a request's messages before the template sees them.

The tests hold this to a real llama-server and a real vLLM.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from jinja2 import Undefined, nodes

from chatplate.checks.findings import JINJA_ENGINES, LLAMA_CPP, TRANSFORMERS, VLLM
from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.conversation.content import has_parts, with_function
from chatplate.conversation.samples import ASKING, QUESTION, TOOLS, calling, results, sample_chat, sentinel
from chatplate.fitting.faults import Checker
from chatplate.renderer import TemplateSource
from chatplate.template import Template

type Preprocess = Callable[[Conversation], Conversation]

_OWN_ENGINES = {
    **dict.fromkeys(("go", "ollama"), ("Ollama",)),
    **dict.fromkeys(("jan", "jan-parts"), ("Jan",)),
    "localai": ("LocalAI",),
}


def engines_of(script: TemplateSource) -> tuple[str, ...]:
    """Those that run templates in this dialect."""
    return JINJA_ENGINES if script.dialect == "jinja" else _OWN_ENGINES.get(script.dialect, ())


def with_stand_in_tokens(template: Template) -> Template:
    """A bare Jinja template, with a BOS and an EOS as any model would supply."""
    if (
        template.script.dialect != "jinja"
        or {"bos_token", "eos_token"} & template.model.special_tokens.keys()
    ):
        return template
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    return Template(
        template.script,
        special_tokens=tokens,
        tool_use=template.tool_script,
        stop=template.declared_stop,
        model=template.model,
    )


def preprocessors(checker: Checker) -> dict[str, Preprocess]:
    script = checker.renderer.script
    if script.dialect != "jinja":  # its program already does what its engine does to a native request
        return dict.fromkeys(engines_of(script) or ("",), _as_native)
    return {TRANSFORMERS: _transformers, VLLM: _vllm(checker), LLAMA_CPP: _llama_cpp(checker)}


def _as_native(chat: Conversation) -> Conversation:
    return chat.with_messages([_with_arguments(_with_content(m, False), True) for m in chat.messages])


def _transformers(chat: Conversation) -> Conversation:
    return chat.with_messages(plain_conversation(chat.messages).messages)


def _vllm(checker: Checker) -> Preprocess:
    source = checker.renderer.script.source
    wants_parts = loops_over_content(checker.renderer.program.tree)
    has_developer = '"developer"' in source or "'developer'" in source

    def preprocess(chat: Conversation) -> Conversation:
        messages = chat.messages if has_developer else _without_developer(chat.messages)
        messages = [_with_content(m, wants_parts and m["role"] != "tool") for m in messages]
        return chat.with_messages([_with_arguments(m, as_object=True) for m in messages])

    return preprocess


class _Watched(str):
    """llama.cpp takes a template to read lists of parts if it indexes or loops over a string content."""

    was_indexed = False

    def __getitem__(self, key: Any) -> str:
        self.was_indexed |= isinstance(key, int)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self.was_indexed = True
        return super().__iter__()


def _llama_cpp(checker: Checker) -> Preprocess:
    """It tries the template on a few chats, and reshapes every request by what it learns."""

    def run(*messages: Message, tools: bool = False) -> Conversation:
        return _with_defaults(Conversation(list(messages), TOOLS if tools else None, None, None, True))

    text = _Watched(QUESTION)
    wants_parts = QUESTION not in (checker.render(run({**ASKING, "content": text})) or "")
    keeps_parts = text.was_indexed

    def renders(*messages: Message, tools: bool = False) -> str:
        return (
            checker.render(
                run(*(_with_content(m, wants_parts and keeps_parts) for m in messages), tools=tools)
            )
            or ""
        )

    has_system = sentinel(0) in renders(*sample_chat("SU"))
    call = renders(ASKING, calling(1, {"kzq": "Vzq"}), *results(1), tools=True)
    reads_objects = "Vzq" in call and "{'kzq': 'Vzq'}" not in call
    has_developer = "<|channel|>" in checker.renderer.script.source  # gpt-oss

    def preprocess(chat: Conversation) -> Conversation:
        messages = chat.messages if has_developer else _without_developer(chat.messages)
        messages = [m if keeps_parts and has_parts(m) else _with_content(m, False) for m in messages]
        if not has_system and messages[0]["role"] == "system" and messages[1:]:
            first, second, *rest = (_with_content(m, False) for m in messages)
            messages = [{**second, "content": f"{first['content']}\n{second['content']}"}, *rest]
        messages = [_with_content(m, True) if wants_parts and keeps_parts else m for m in messages]
        messages = [_with_arguments(m, reads_objects) for m in messages]
        return _with_defaults(chat.with_messages(messages))

    return preprocess


def _with_defaults(chat: Conversation) -> Conversation:
    """llama.cpp leaves undefined what transformers sets to None, and defines two variables of its own."""
    absent = {name: Undefined(name=name) for name in ("tools", "documents") if getattr(chat, name) is None}
    return replace(chat, variables={**absent, "enable_thinking": True, "date_string": "02 Jan 2025"})


def _without_developer(messages: list[Message]) -> list[Message]:
    return [{**m, "role": "system"} if m["role"] == "developer" else m for m in messages]


def _with_content(message: Message, as_parts: bool) -> Message:
    content = message.get("content")
    texts = [] if content is None else [content] if type(content) is str else [p["text"] for p in content]
    return {
        **message,
        "content": [{"type": "text", "text": t} for t in texts] if as_parts else "\n".join(texts),
    }


def _with_arguments(message: Message, as_object: bool) -> Message:
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        given = call["function"]["arguments"]
        value = json.loads(given) if type(given) is str else given
        calls.append(with_function(call, arguments=value if as_object else json.dumps(value)))
    return {**message, "tool_calls": calls}


def loops_over_content(tree: nodes.Template) -> bool:
    """vLLM's guess at the content format. If this is true, it passes each content as a list of parts."""
    loops = [(loop, _name(_operand(loop.iter))) for loop in tree.find_all(nodes.For)]
    lists = _aliases(tree, "messages")
    contents = {f"{_name(loop.target)}.content" for loop, items in loops if items in lists}
    # A loop over a bare name counts in a macro if that parameter is given content, and outside if so named.
    names = {id(loop): {"content"} for loop, _ in loops}
    calls = list(tree.find_all(nodes.Call))
    for macro in tree.find_all(nodes.Macro):
        given: list[tuple[str, nodes.Expr]] = []
        for call in (call for call in calls if _name(call.node) == macro.name):
            given += zip((parameter.name for parameter in macro.args), call.args, strict=False)
            given += ((str(keyword.key), keyword.value) for keyword in call.kwargs)
        parameters = {name for name, value in given if _name(_operand(value)) in contents}
        names |= dict.fromkeys(map(id, macro.find_all(nodes.For)), parameters)
    return any(items in contents or _name(loop.iter) in names[id(loop)] for loop, items in loops)


def _aliases(tree: nodes.Template, name: str) -> set[str]:
    """The names and namespace fields that are set to this variable, or to a part of it."""
    targets: dict[str, list[str]] = {}
    for node in tree.find_all(nodes.Assign):
        pairs = [(_name(node.target), node.node)]
        if isinstance(node.node, nodes.Call) and _name(node.node.node) == "namespace":
            pairs = [(f"{_name(node.target)}.{field.key}", field.value) for field in node.node.kwargs]
        for target, value in pairs:
            targets.setdefault(_name(_operand(value)), []).append(target)
    found = [name]
    for alias in found:
        found += filter(None, targets.pop(alias, ()))
    return set(found)


def _operand(node: nodes.Node) -> nodes.Node:
    """Without its filters, tests and slices."""
    is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
    inner = getattr(node, "node", None) if is_slice or isinstance(node, nodes.Filter | nodes.Test) else None
    return _operand(inner) if inner else node


def _name(node: nodes.Node) -> str:
    """`a` or `a.b`, however it is spelled; empty for any other expression."""
    match node:
        case nodes.Name(name=name):
            return name
        case (
            nodes.NSRef(name=name, attr=key)
            | nodes.Getattr(node=nodes.Name(name=name), attr=key)
            | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=key))
        ):
            return f"{name}.{key}"
    return ""
