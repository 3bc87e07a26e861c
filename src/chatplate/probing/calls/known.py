"""Well-known call syntaxes, for what a template cannot show: it writes no call, or models stray from it."""

from collections.abc import Iterable
from dataclasses import replace

from chatplate.probing.alignment import ANY, INDEX, KEY, NAME, WORD
from chatplate.probing.calls.syntax import JSON, ArgumentFormat, CallSyntax


def _syntax(calls: str, separator: str = "", arguments: ArgumentFormat = JSON) -> CallSyntax:
    """`calls` has "…" for the arguments and, if one call is not all of it, « and » around the call."""
    opening, _, rest = calls.rpartition("«")
    call, _, closing = rest.partition("»")
    before, after = call.split("…")
    return CallSyntax(opening, before, arguments, after, separator, closing, True, opening)


def _tags(before: str, after: str) -> ArgumentFormat:
    return ArgumentFormat("pairs", "", "", before, after, before, after, escapes=False)


def _list(opening: str, closing: str = "", call: str = "") -> CallSyntax:
    return _syntax(f"{opening}[«{call or _OBJECT}»]{closing}", ", ")


def _python(opening: str, closing: str) -> CallSyntax:
    return _syntax(f"{opening}[«{NAME}(…)»]{closing}", ", ", _KEYWORDS)


def _deepseek(call: str) -> CallSyntax:
    return _syntax(
        f"<｜tool▁calls▁begin｜>«<｜tool▁call▁begin｜>{call}<｜tool▁call▁end｜>»<｜tool▁calls▁end｜>", "\n"
    )


def _kimi(id: str) -> CallSyntax:
    call = f"<|tool_call_begin|>{id}<|tool_call_argument_begin|>…<|tool_call_end|>"
    return _syntax(f"<|tool_calls_section_begin|>«{call}»<|tool_calls_section_end|>")


_OBJECT = f'{{"name": "{NAME}", "arguments": …}}'
_KEYWORDS = ArgumentFormat("pairs", ", ", "", f'{KEY}="', '"', f"{KEY}=", lists="python")
_COHERE = f'{{"tool_call_id": "{INDEX}", "tool_name": "{NAME}", "parameters": …}}'
_FUNCTION = f"<function={NAME}>…</function>"

HERMES = _syntax(f"<tool_call>\n{_OBJECT}\n</tool_call>", "\n")
UNOPENED = _syntax(f"{_OBJECT}\n</tool_call>", "\n")  # small models leave out the first tag, or both
BARE_JSON = _syntax(_OBJECT, "\n")
_LFM = _python("<|tool_call_start|>", "<|tool_call_end|>")
_QWEN_CODER = _syntax(
    f"<tool_call>\n<function={NAME}>…\n</function>\n</tool_call>",
    "\n",
    _tags(f"\n<parameter={KEY}>\n", "\n</parameter>"),
)
_GLM = _syntax(
    f"<tool_call>{NAME}…\n</tool_call>",
    "\n",
    _tags(f"\n<arg_key>{KEY}</arg_key>\n<arg_value>", "</arg_value>"),
)

# Each marker, and the syntaxes of the models that have it. The first that fits is the one to write.
_TABLE: dict[str, list[CallSyntax]] = {
    "<｜tool▁calls▁begin｜>": [
        _deepseek(f"function<｜tool▁sep｜>{NAME}\n```json\n…\n```"),
        _deepseek(f"{NAME}<｜tool▁sep｜>…"),
    ],
    "<|tool_calls_section_begin|>": [_kimi(f"functions.{NAME}:{INDEX}"), _kimi(f"{NAME}:{INDEX}")],
    "List of tools: ": [_LFM],
    "<|tool_call_start|>": [_LFM],
    "<|START_ACTION|>": [_list("<|START_ACTION|>", "<|END_ACTION|>", _COHERE)],
    "[TOOL_CALLS]": [_list("[TOOL_CALLS]"), _syntax(f"[TOOL_CALLS]{NAME}[ARGS]…")],
    "<|/tool|>": [_list("<|tool_call|>", "<|/tool_call|>"), _list("functools")],  # Phi-4 mini
    "<|tool_call|>": [_list("<|tool_call|>")],  # Granite 3
    "functools": [_list("functools")],  # FireFunction
    "<extra_id_1>Tool": [_syntax(f"<toolcall> {_OBJECT} </toolcall>", " ")],  # Nemotron Mini
    "<use_mcp_tool>": [  # MiroThinker
        _syntax(
            f"<use_mcp_tool>\n<server_name>{ANY}</server_name>\n<tool_name>{NAME}</tool_name>\n"
            "<arguments>\n…\n</arguments>\n</use_mcp_tool>"
        )
    ],
    "[BEGIN OF TASK INSTRUCTION]": [_list("```\n", "\n```"), _list("")],  # Hammer
    "[TOOL_CALL_START]": [_syntax(f"[TOOL_CALL_START]{NAME}\n…", "\n")],  # YandexGPT
    "<arg_key>": [_GLM],
    "<parameter=": [_QWEN_CODER],
    "<tool_call>": [HERMES],
    "<tool_calls>": [_list("<tool_calls>", "</tool_calls>")],
    "[gMASK]<sop>": [replace(_syntax(f"{NAME}\n…"), parallel=False, after_content=None)],  # GLM-4
}

# These are read, but never chosen: Llama 3 has `<|python_tag|>` even where its template has no tools.
_VARIANTS: dict[str, list[CallSyntax]] = {
    "<tool_call>": [_QWEN_CODER, UNOPENED],
    "<|start_header_id|>": [
        _syntax(f"<|python_tag|>«{_OBJECT}»", "; "),
        _syntax(f"<|python_tag|>{NAME}.call(…)", arguments=_KEYWORDS),  # its built-in tools
        _python("<|python_tag|>", ""),
        _syntax(_FUNCTION),
    ],
    "<|header_start|>": [  # Llama 4
        _python("<|python_start|>", "<|python_end|>"),
        _syntax(f"<|python_start|>«{_OBJECT}»<|python_end|>"),
        _python("", ""),
        BARE_JSON,
    ],
    "<|recipient|>": [_syntax(f"{NAME}\n<|content|>…")],  # Functionary 2
    "<|channel|>": [  # gpt-oss names the recipient before or after the channel, and its own tools directly
        _syntax(header + "<|message|>…")
        for name in (f"functions.{NAME}", NAME)
        for header in (f" to={name}<|channel|>{ANY}", f"<|channel|>{WORD} to={name}{ANY}")
    ],
}


def native_syntaxes(texts: Iterable[str]) -> list[CallSyntax]:
    """Those whose markers are in a template's source, or among a vocabulary's tokens."""
    return _look_up(_TABLE, "\0".join(texts))


def variant_syntaxes(source: str) -> list[CallSyntax]:
    return _look_up(_VARIANTS, source)


def _look_up(table: dict[str, list[CallSyntax]], text: str) -> list[CallSyntax]:
    return [syntax for marker, syntaxes in table.items() if marker in text for syntax in syntaxes]
