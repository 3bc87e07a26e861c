"""The flags that vLLM needs to use a template as it is meant, and to parse its model's replies."""

from typing import NamedTuple

from chatplate.conversation import Request
from chatplate.conversation.samples import sample_chat
from chatplate.dialects.generated import Version
from chatplate.dialects.plan import spells
from chatplate.errors import Error, SourceError
from chatplate.format import Format
from chatplate.manifests.model import find_flag
from chatplate.template import Template

_NEW = (0, 33, 0)  # for a parser that 0.10.2, which KubeAI pins, lacks: the release that it was checked in
_CONTENT_FLAG = "--chat-template-content-format"
_OBJECT = '{ "name": "f", "arguments": {"k": "v"} }'
_DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜> <｜tool▁calls▁end｜>"
_DSML = '<｜DSML｜{0}> <｜DSML｜invoke name="f">…</｜DSML｜invoke> </｜DSML｜{0}>'
_FUNCTION = "<function=f> <parameter=k> v </parameter> </function>"


class _Parser(NamedTuple):
    name: str
    since: Version = ()


# How each parser's calls are spelled, for `spells`. The first that fits is the one.
_TOOL_PARSERS = {
    f"<tool_call> {_OBJECT} </tool_call>": _Parser("hermes"),
    f"<tool_call> {_FUNCTION} </tool_call>": _Parser("qwen3_coder"),
    f"<seed:tool_call> {_FUNCTION} </seed:tool_call>": _Parser("seed_oss"),
    "<tool_call>f\n<arg_key>k</arg_key> <arg_value>v</arg_value> </tool_call>": _Parser("glm45"),
    "<tool_call>f <arg_key>k</arg_key> <arg_value>v</arg_value> </tool_call>": _Parser("glm47", _NEW),
    '{"name": "f", "parameters": {"k": "v"}}': _Parser("llama3_json"),
    '[TOOL_CALLS] [{…"name": "f"…}]': _Parser("mistral"),
    '[TOOL_CALLS]f[ARGS]{"k": "v"}': _Parser("mistral", _NEW),
    _DEEPSEEK.format('function<｜tool▁sep｜>f\n```json\n{"k": "v"}\n```'): _Parser("deepseek_v3"),
    _DEEPSEEK.format('f<｜tool▁sep｜>{"k": "v"}'): _Parser("deepseek_v31"),
    _DSML.format("function_calls"): _Parser("deepseek_v32", _NEW),
    _DSML.format("tool_calls"): _Parser("deepseek_v4", _NEW),
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0…": _Parser("kimi_k2"),
    "to=functions.f<|channel|>commentary…": _Parser("openai"),
    '<minimax:tool_call> <invoke name="f">…': _Parser("minimax_m2", _NEW),
    '<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|>': _Parser("gemma4", _NEW),
    "<start_function_call>call:f{k:<escape>v<escape>}<end_function_call>": _Parser("functiongemma", _NEW),
    '<|tool_call_start|>[f(k="v")]<|tool_call_end|>': _Parser("lfm2", _NEW),
    '<function_calls> f(k="v") </function_calls>': _Parser("olmo3", _NEW),
    '<function name="f"><param name="k">v</param></function>': _Parser("minicpm5", _NEW),
    '[f(k="v")]': _Parser("pythonic"),
    f"[ {_OBJECT} ]": _Parser("xlam"),
    f"<|tool_call|> [ {_OBJECT} ]": _Parser("granite"),
    f"<function_call> {_OBJECT}": _Parser("granite-20b-fc"),
    f"<tool_calls>[ {_OBJECT} ]</tool_calls>": _Parser("jamba"),
    f"<|action_start|><|plugin|> {_OBJECT}<|action_end|>": _Parser("internlm"),
    f"functools[{_OBJECT}]": _Parser("phi4_mini_json"),
    f"<|function_call|>{_OBJECT}": _Parser("gigachat3", _NEW),
    '<|tools_prefix|>[{"f": {"k": "v"}}]<|tools_suffix|>': _Parser("apertus", _NEW),
}
_REASONING_PARSERS = {
    "<seed:think>": _Parser("seed_oss", _NEW),
    "<|channel>thought": _Parser("gemma4", _NEW),
    "<|channel|>analysis<|message|>": _Parser("openai_gptoss"),
}


def parser_flags(template: Template, version: Version | None = None) -> list[str]:
    """For tool calls and reasoning, where that release of vLLM, or a recent one, has a parser for them."""
    format = template.tool_format
    tools, reasoning = (
        parser.name if parser and (version is None or version >= parser.since) else ""
        for parser in (_tool_parser(format), _reasoning_parser(template.format))
    )
    flags = ["--enable-auto-tool-choice", f"--tool-call-parser={tools}"] if tools else []
    return flags + [f"--reasoning-parser={reasoning}"] * bool(reasoning)


def _tool_parser(format: Format) -> _Parser | None:
    if not format.calls.lists_tools:  # then a 400 is better than tools that the model never sees
        return None
    syntax = format.calls.syntax
    parser = next((parser for call, parser in _TOOL_PARSERS.items() if spells(syntax, call)), None)
    if parser == _Parser("llama3_json"):  # it fails without `<|python_tag|>`, a token of Llama 3's
        return parser if "<|start_header_id|>" in format.example else None
    if parser == _Parser("pythonic"):  # ToolACE's template writes `port=Oslo`, which is not Python
        return parser if syntax.arguments.after_text and "," in syntax.arguments.separator else None
    return parser


def _reasoning_parser(format: Format) -> _Parser | None:
    if not (reasoning := format.reasoning):
        return None
    if reasoning.open.strip() != "<think>":
        return _REASONING_PARSERS.get(reasoning.open.strip())
    # These take a reply with no `</think>` for reasoning, so each must know whether the model is thinking.
    if not (switch := reasoning.switch):
        return _Parser("deepseek_r1") if reasoning.opened else None
    if switch.default is False:
        return _Parser("deepseek_v3", _NEW) if switch.variable in ("thinking", "enable_thinking") else None
    # Hunyuan has Qwen3's switch, but writes no reasoning into a history, and has tags for its answer too.
    if switch.variable != "enable_thinking" or not switch.default or not (reasoning.kept or reasoning.opened):
        return None
    return _Parser("qwen3", _NEW if reasoning.opened else ())  # the old one needs both tags in the reply


def content_formats(template: Template) -> list[str]:
    """Which of vLLM's forms of content, "string" and "openai" (a list of parts), give the right prompt.

    vLLM gives every message one form, and guesses it from any loop over content in the template.
    """
    try:
        prompt = template.prompt(sample_chat("SUAU"))
    except Error:
        return ["string", "openai"]  # nothing to tell them apart by
    messages = prompt.conversation.messages
    texts = [
        one if isinstance(one := m["content"], str) else "".join(p["text"] for p in one) for m in messages
    ]

    def is_right(contents: list[object]) -> bool:
        given = [{**message, "content": one} for message, one in zip(messages, contents, strict=True)]
        try:
            return template.prompt(Request(given, fit=False)).text == prompt.text
        except Error:
            return False

    forms: dict[str, list[object]] = {
        "string": [*texts],
        "openai": [[{"type": "text", "text": t}] for t in texts],
    }
    return [name for name, contents in forms.items() if is_right(contents)]


class Needs(NamedTuple):
    """What vLLM must be told for one template."""

    parser_flags: list[str]
    content_formats: list[str]


def with_needs(args: list[str], needs: Needs, version: Version | None, place: str) -> list[str]:
    """The user's args, and ours for what they leave open. Refuses any that would defeat the template."""
    added = []
    mode = find_flag(args, "--tokenizer-mode")
    # From 0.12, "auto" gives some models, such as Mistral's, a tokenizer that lays out chats by itself.
    guesses = version is None or version >= (0, 12, 0)
    if mode and mode.value.lower() not in ("hf", "slow", *(() if guesses else ("auto",))):
        raise SourceError(
            f"{place}: with --tokenizer-mode={mode.value:.40}, vLLM can ignore the chat template: remove it"
        )
    added += ["--tokenizer-mode=hf"] * (guesses and not mode)

    given, formats = find_flag(args, _CONTENT_FLAG), needs.content_formats
    if given and len(formats) == 1 and given.value != formats[0]:
        raise SourceError(f"{place}: the template needs {_CONTENT_FLAG}={formats[0]}, not {given.value:.40}")
    added += [f"{_CONTENT_FLAG}={formats[0]}"] if len(formats) == 1 and not given else []

    named = {argument.partition("=")[0].replace("_", "-") for argument in args}
    named |= (
        {"--enable-auto-tool-choice", "--tool-call-parser"}
        if "--no-enable-auto-tool-choice" in named
        else set()
    )
    return [*args, *added, *(flag for flag in needs.parser_flags if flag.partition("=")[0] not in named)]
