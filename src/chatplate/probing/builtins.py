"""The chat formats that are known by name, or by a model's control tokens."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from chatplate.probing.catalogue import CATALOGUE
from chatplate.probing.layout import Layout
lazy from chatplate.probing.stop import answer_ends

_ALIASES = {
    "chatglm4": ("glm4",),
    "chatml": ("qwen",),
    "codellama-70b-instruct": ("codellama-70b",),
    "command-r": ("cohere",),
    "deepseek": ("deepseek-coder",),
    "deepseek2": ("deepseek-v2",),
    "deepseek3": ("deepseek-v3",),
    "gemma": ("gemma2", "gemma3", "gemma-instruct", "gemma3-instruct"),
    "gpt-oss": ("harmony",),
    "granite-instruct": ("granite-code",),
    "llama2": ("llama2-chat",),
    "llama3": ("llama3-instruct",),
    "mistral-v3": ("mistral", "mistral-instruct"),
    "mistral-v3-tekken": ("mistral-nemo",),
    "monarch": ("alphamonarch",),
}

# Tokens that, together, only this family's vocabularies have. Formats of plain words have none.
_OWN_TOKENS = {
    "alfred": "<start_user> <start_assistant> <end_message>",
    "bailing2": "<role> </role> <|role_end|>",
    "bailing": "<role> </role>",
    "chatglm3": "[gMASK] sop <|user|> <|assistant|>",
    "chatglm4": "[gMASK] <sop> <|user|> <|assistant|>",
    "command-r": "<|START_OF_TURN_TOKEN|> <|END_OF_TURN_TOKEN|> <|USER_TOKEN|> <|CHATBOT_TOKEN|>",
    "deepseek3": "<｜User｜> <｜Assistant｜>",
    "exaone-moe": "<|user|> <|assistant|> <|endofturn|>",
    "exaone3": "[|user|] [|assistant|] [|endofturn|]",
    "exaone4": "[|user|] [|assistant|] [|endofturn|] <think>",
    "gemma": "<start_of_turn> <end_of_turn>",
    "gigachat": "<|role_sep|> <|message_sep|>",
    "gpt-oss": "<|start|> <|channel|> <|message|> <|end|>",
    "granite": "<|start_of_role|> <|end_of_role|>",
    "hunyuan-dense": "<｜hy_User｜> <｜hy_Assistant｜>",
    "kimi-k2": "<|im_user|> <|im_assistant|> <|im_middle|> <|im_end|>",
    "llama3": "<|start_header_id|> <|end_header_id|> <|eot_id|>",
    "llama4": "<|header_start|> <|header_end|> <|eot|>",
    "megrez": "<|role_start|> <|role_end|> <|turn_end|>",
    "mistral-v3": "[INST] [/INST]",
    "mistral-v3-tekken": "[INST] [/INST] <SPECIAL_100>",
    "mistral-v7": "[INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]",
    "mistral-v7-tekken": "[INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] <SPECIAL_100>",
    "openchat": "<|end_of_turn|>",
    "phi3": "<|user|> <|assistant|> <|end|>",
    "phi4": "<|im_start|> <|im_sep|> <|im_end|>",
    "seed_oss": "<seed:bos> <seed:eos>",
    "smolvlm": "<|im_start|> <end_of_utterance>",
    "solar-open": "<|begin|> <|content|> <|end|>",
}


class Builtin(NamedTuple):
    name: str
    layout: Layout
    special_tokens: Mapping[str, str]  # the family's usual ones. A model's own take their place

    @property
    def aliases(self) -> tuple[str, ...]:
        return _ALIASES.get(self.name, ())

    @property
    def stop(self) -> tuple[str, ...]:
        return answer_ends(self.layout, self.special_tokens)


def _key(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "")


BUILTINS = {name: Builtin(name, *entry) for name, entry in CATALOGUE.items()}
_BY_KEY = {_key(name): builtin for builtin in BUILTINS.values() for name in (builtin.name, *builtin.aliases)}


def builtin_names() -> tuple[str, ...]:
    return tuple(BUILTINS)


def find_builtin(name: str) -> Builtin | None:
    """By name or alias, whatever its letter case, hyphens and underscores."""
    return _BY_KEY.get(_key(name))


def builtin_for_tokens(tokens: Collection[str]) -> Builtin | None:
    """The family that the most of a model's added tokens point to. None if there is none, or a tie."""
    present = set(tokens)
    matches = {name: len(own.split()) for name, own in _OWN_TOKENS.items() if present.issuperset(own.split())}
    if not matches:
        # Last, because vocabularies of many other families hold these two as well.
        return BUILTINS["chatml"] if present >= {"<|im_start|>", "<|im_end|>"} else None
    best, *tied = (name for name, count in matches.items() if count == max(matches.values()))
    return None if tied else BUILTINS[best]
