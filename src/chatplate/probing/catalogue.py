"""The facts of every built-in format. docs/builtins.md lists where they differ from llama.cpp's."""

from collections.abc import Mapping
from typing import Any

from chatplate.probing.layout import BOS, EOS, Layout, Trim, Turn

type Entry = tuple[Layout, Mapping[str, str]]  # with the tokens that stand in when no model gives its own

_SENTENCEPIECE = {"bos_token": "<s>", "eos_token": "</s>"}
_DEEPSEEK_END = "<｜end▁of▁sentence｜>"
_DEEPSEEK = {"bos_token": "<｜begin▁of▁sentence｜>", "eos_token": _DEEPSEEK_END}
_HUNYUAN = {"bos_token": "<｜hy_begin▁of▁sentence｜>"}
_HUNYUAN_SYSTEM = Turn("", "<｜hy_place▁holder▁no▁3｜>")
_PARAGRAPH = Turn("", "\n\n")
_LLAMA2_SYSTEM = Turn("<<SYS>>\n", "\n<</SYS>>\n\n")
_THINKING_OFF = "detailed thinking off<|role_end|>"


def _turns(system: Turn, user: Turn, assistant: Turn, **facts: Any) -> Layout:
    """A prompt never ends with a space: that belongs to the reply's first token."""
    return Layout(system, user, assistant, assistant.open.rstrip(" "))._replace(**facts)


def _headed(
    header: str, close: str, roles: str = "system,user,assistant", trim: Trim = "none", **facts: Any
) -> Layout:
    """A format whose turns differ only in the role's name, which stands for `%s` in the header."""
    system, user, assistant = (Turn(header % role, close, trim) for role in roles.split(","))
    return _turns(system, user, assistant, later_system=system)._replace(**facts)


def _folded(user: Turn, assistant: Turn, **facts: Any) -> Layout:
    """A format with no system role: the text leads a user turn."""
    return _turns(_PARAGRAPH, user, assistant, start=BOS, system_place="first_user")._replace(**facts)


def _llama2(bos: str = "", trim: Trim = "none") -> Layout:
    user, assistant = Turn(f"{bos}[INST] ", " [/INST]", trim), Turn("", EOS, trim)
    return _folded(user, assistant, system=_LLAMA2_SYSTEM._replace(trim=trim), start="" if bos else BOS)


def _mistral_v7(space: str) -> Layout:
    system = Turn(f"[SYSTEM_PROMPT]{space}", "[/SYSTEM_PROMPT]")
    return _turns(system, Turn(f"[INST]{space}", "[/INST]"), Turn(space, EOS), start=BOS, later_system=system)


def _instructed(instruction: str, response: str) -> Layout:
    return _turns(_PARAGRAPH, Turn(instruction, "\n\n"), Turn(response, f"{EOS}\n\n"), start=BOS)


def _vicuna(system: Turn) -> Layout:
    return _turns(system, Turn("USER: ", "\n"), Turn("ASSISTANT: ", "</s>\n"), later_system=system)


_BAILING = _headed("<role>%s</role>", "", "SYSTEM,HUMAN,ASSISTANT")
_GLM = _headed("<|%s|>\n", "", generation_prompt="<|assistant|>")
_PROSE = _headed("%s: ", "\n\n", "System,User,Assistant", "both", start=BOS)
_GRANITE = _headed("<|start_of_role|>%s<|end_of_role|>", "<|end_of_text|>\n")
_EXAONE4_ANSWER = Turn("[|assistant|]\n<think>\n\n</think>\n\n", "[|endofturn|]\n")
_HARMONY_ANSWER = Turn("<|start|>assistant<|channel|>final<|message|>", "<|end|>")

# Where two formats write the same turns, a template is recognised as the first.
CATALOGUE: dict[str, Entry] = {
    "alfred": (
        _headed(
            "<start_%s>", "<end_message>", trim="both", assistant=Turn("<start_assistant>", "<end_message>")
        ),
        {},
    ),
    "alpaca": (_instructed("### Instruction:\n", "### Response:\n"), _SENTENCEPIECE),
    "bailing": (_BAILING, {}),
    "bailing-think": (_BAILING._replace(generation_prompt="<role>ASSISTANT</role><think>"), {}),
    "bailing2": (
        _headed(
            "<role>%s</role>",
            "<|role_end|>",
            "SYSTEM,HUMAN,ASSISTANT",
            system=Turn("<role>SYSTEM</role>", f"\n{_THINKING_OFF}"),
            first_user=Turn(f"<role>SYSTEM</role>{_THINKING_OFF}<role>HUMAN</role>", "<|role_end|>"),
        ),
        {},
    ),
    "chatglm3": (_headed("<|%s|>\n ", "", start="[gMASK]sop", generation_prompt="<|assistant|>"), {}),
    "chatglm4": (_GLM._replace(start="[gMASK]<sop>"), {}),
    "chatml": (_headed("<|im_start|>%s\n", "<|im_end|>\n"), {}),
    "chatqa": (_PROSE, {"bos_token": "<|begin_of_text|>"}),
    "codellama-70b-instruct": (
        _headed(
            "Source: %s\n\n ",
            " <step> ",
            trim="both",
            start=BOS,
            generation_prompt="Source: assistant\nDestination: user\n\n ",
        ),
        _SENTENCEPIECE,
    ),
    "command-r": (
        _headed(
            "<|START_OF_TURN_TOKEN|><|%s_TOKEN|>",
            "<|END_OF_TURN_TOKEN|>",
            "SYSTEM,USER,CHATBOT",
            "both",
            start=BOS,
            system=Turn("<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>", "<|END_OF_TURN_TOKEN|>"),
        ),
        {"bos_token": "<BOS_TOKEN>"},
    ),
    "deepseek": (
        _turns(Turn(), Turn("### Instruction:\n", "\n"), Turn("### Response:\n", "\n<|EOT|>\n"), start=BOS),
        {**_DEEPSEEK, "eos_token": "<|EOT|>"},
    ),
    "deepseek-ocr": (_turns(Turn(), Turn(), Turn(), start=BOS), _DEEPSEEK),
    "deepseek2": (
        _turns(_PARAGRAPH, Turn("User: ", "\n\n"), Turn("Assistant: ", _DEEPSEEK_END), start=BOS),
        _DEEPSEEK,
    ),
    "deepseek3": (
        _turns(Turn(), Turn("<｜User｜>"), Turn("<｜Assistant｜>", _DEEPSEEK_END), start=BOS),
        _DEEPSEEK,
    ),
    "exaone-moe": (_headed("<|%s|>\n", "<|endofturn|>\n", trim="both"), {}),
    "exaone3": (_headed("[|%s|]", "[|endofturn|]\n", user=Turn("[|user|]", "\n"), default_system=""), {}),
    "exaone4": (
        _headed(
            "[|%s|]\n", "[|endofturn|]\n", assistant=_EXAONE4_ANSWER, generation_prompt=_EXAONE4_ANSWER.open
        ),
        {},
    ),
    "falcon-instruct": (_headed("%s: ", "\n", "System,User,Falcon"), {}),
    "falcon3": (
        _headed("<|%s|>\n", "\n", assistant=Turn("<|assistant|>\n", f"{EOS}\n")),
        {"eos_token": "<|endoftext|>"},
    ),
    "gemma": (
        _folded(*(Turn(f"<start_of_turn>{role}\n", "<end_of_turn>\n", "both") for role in ("user", "model"))),
        {"bos_token": "<bos>"},
    ),
    "gigachat": (
        _turns(
            Turn("", "<|message_sep|>"),
            Turn("user<|role_sep|>", "<|message_sep|>available functions<|role_sep|>[]<|message_sep|>"),
            Turn("assistant<|role_sep|>", "<|message_sep|>"),
            start=BOS,
        ),
        {"bos_token": "<s>"},
    ),
    "glmedge": (_GLM, {}),
    "gpt-oss": (
        _turns(
            Turn("<|start|>developer<|message|># Instructions\n\n", "\n\n<|end|>"),
            Turn("<|start|>user<|message|>", "<|end|>"),
            _HARMONY_ANSWER,
            start="<|start|>system<|message|>Reasoning: medium\n\n"
            "# Valid channels: analysis, commentary, final.<|end|>",
            last_assistant=_HARMONY_ANSWER._replace(close="<|return|>"),
            generation_prompt="<|start|>assistant",
        ),
        {},
    ),
    "granite": (_GRANITE, {}),
    "granite-4.0": (_GRANITE, {}),
    "granite-instruct": (_headed("%s:\n", "\n\n", "System,Question,Answer"), {}),
    "grok-2": (
        _headed(
            "%s: ",
            "<|separator|>\n\n",
            "System,Human,Assistant",
            "both",
            assistant=Turn("Assistant: ", "<|separator|>\n\n"),
        ),
        {},
    ),
    "hunyuan-dense": (
        _turns(
            _HUNYUAN_SYSTEM,
            Turn("<｜hy_User｜>"),
            Turn("<｜hy_Assistant｜>", "<｜hy_place▁holder▁no▁2｜>"),
            start=BOS,
            ending="<｜hy_place▁holder▁no▁8｜>",
        ),
        _HUNYUAN,
    ),
    "hunyuan-moe": (
        _turns(
            Turn("<|startoftext|>", "<|extra_4|>"),
            Turn("<|startoftext|>", "<|extra_0|>"),
            Turn("", "<|eos|>"),
            system_user=Turn("", "<|extra_0|>"),
        ),
        {},
    ),
    "hunyuan-ocr": (
        _turns(_HUNYUAN_SYSTEM, Turn("", "<｜hy_User｜>"), Turn("", "<｜hy_Assistant｜>"), start=BOS),
        _HUNYUAN,
    ),
    "kimi-k2": (
        _headed("<|im_%s<|im_middle|>", "<|im_end|>", "system|>system,user|>user,assistant|>assistant"),
        {},
    ),
    "llama2": (
        _llama2(BOS, "both")._replace(
            system=_LLAMA2_SYSTEM,
            system_user=Turn(f"{BOS}[INST] ", " [/INST]", "right"),
            assistant=Turn(" ", f" {EOS}", "both"),
        ),
        _SENTENCEPIECE,
    ),
    "llama2-sys": (_llama2(), _SENTENCEPIECE),
    "llama2-sys-bos": (_llama2(BOS), _SENTENCEPIECE),
    "llama2-sys-strip": (_llama2(trim="both"), _SENTENCEPIECE),
    "llama3": (
        _headed("<|start_header_id|>%s<|end_header_id|>\n\n", "<|eot_id|>", trim="both", start=BOS),
        {"bos_token": "<|begin_of_text|>"},
    ),
    "llama4": (
        _headed(
            "<|header_start|>%s<|header_end|>\n\n",
            "<|eot|>",
            start=BOS,
            system=Turn("<|header_start|>system<|header_end|>\n\n", "<|eot|>", "both"),
        ),
        {"bos_token": "<|begin_of_text|>"},
    ),
    "magicoder": (_instructed("@@ Instruction\n", "@@ Response\n"), _DEEPSEEK),
    "megrez": (_headed("<|role_start|>%s<|role_end|>", "<|turn_end|>"), {}),
    "minicpm": (_turns(Turn(trim="both"), Turn("<用户>", "<AI>", "both"), Turn(trim="both")), {}),
    "mistral-v1": (_folded(Turn(" [INST] ", " [/INST]"), Turn(" ", EOS)), _SENTENCEPIECE),
    "mistral-v3": (
        _folded(Turn("[INST] ", "[/INST]"), Turn(" ", EOS, "both"), system_place="last_user"),
        _SENTENCEPIECE,
    ),
    "mistral-v3-tekken": (
        _folded(Turn("[INST]", "[/INST]"), Turn("", EOS), system_place="last_user"),
        _SENTENCEPIECE,
    ),
    "mistral-v7": (_mistral_v7(" "), _SENTENCEPIECE),
    "mistral-v7-tekken": (_mistral_v7(""), _SENTENCEPIECE),
    "monarch": (_headed(f"{BOS}%s\n", f"{EOS}\n"), _SENTENCEPIECE),
    "openchat": (
        _headed("GPT4 Correct %s: ", "<|end_of_turn|>", "System,User,Assistant", start=BOS),
        {"bos_token": "<s>"},
    ),
    "orion": (_folded(Turn("Human: ", f"\n\nAssistant: {EOS}"), Turn("", EOS)), _SENTENCEPIECE),
    "pangu-embedded": (_headed("[unused9]%s：", "[unused10]", "系统,用户,助手", default_system=""), {}),
    "phi3": (_headed("<|%s|>\n", "<|end|>\n"), {}),
    "phi4": (_headed("<|im_start|>%s<|im_sep|>", "<|im_end|>"), {}),
    "rwkv-world": (_PROSE._replace(system=Turn("System: ", "\n\n")), {"bos_token": "<s>"}),
    "seed_oss": (
        _headed(
            "<seed:bos>%s\n", "<seed:eos>", assistant=Turn("<seed:bos>assistant\n", "<seed:eos>", "both")
        ),
        {},
    ),
    "smolvlm": (_headed("%s: ", "<end_of_utterance>\n", "System,User,Assistant", start="<|im_start|>"), {}),
    "solar-instruct": (
        _headed("### %s:\n", "\n\n", "System,User,Assistant", assistant=Turn("### Assistant:\n")),
        {},
    ),
    "solar-open": (
        _headed(
            "<|begin|>%s<|content|>",
            "<|end|>",
            system=Turn("<|begin|>system<|content|>## System Prompt\n\n", "<|end|>"),
            generation_prompt="<|begin|>assistant",
        ),
        {},
    ),
    "starcoder2-instruct": (
        _instructed("### Instruction\n", "### Response\n"),
        {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"},
    ),
    "vicuna": (_vicuna(_PARAGRAPH), {}),
    "vicuna-orca": (_vicuna(Turn("SYSTEM: ", "\n")), {}),
    "yandex": (
        _folded(
            Turn(" Пользователь: ", "\n\n"),
            Turn(" Ассистент: ", "\n\n"),
            generation_prompt=" Ассистент:[SEP]",
        ),
        _SENTENCEPIECE,
    ),
    "zephyr": (_headed("<|%s|>\n", f"{EOS}\n"), {"eos_token": "</s>"}),
}
