"""Small templates, one for each quirk of real ones, each with a small tokenizer. They need no corpus."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path

import chatplate

_FOLDER = Path(__file__).parent.parent / "golden" / "templates"
QUIRKS = sorted(path.stem for path in _FOLDER.glob("*.jinja"))

# The tokens at which each model stops, its EOS first. The others stop at <|im_end|>.
_ENDS = {
    "bare-json": ["<|eot_id|>"],
    "channels": ["<|return|>", "<|call|>"],
    "closing-instructions": ["<|END|>"],
    "moving-tools": ["</s>"],
    "no-end-token": ["<|endoftext|>", "<|user|>", "<|observation|>"],
    "no-system": ["<eos>"],
    "opened-reasoning": ["<｜end｜>"],
    "plain-words": ["</s>"],
    "special-reasoning": ["</s>"],
}
_BUILT_FROM_ROLES = {"closing-instructions": ["<|USER|>", "<|BOT|>"]}
_SPECIAL = re.compile(r"<[|｜][\w▁]+[|｜]>|\[/?g?[A-Z_]+\]|<\w+_of_turn>")
# Tokens that engines print, as in Qwen's and GLM's vocabularies.
_PRINTED = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>")
# A few words are one token, with the space before them, and so are two line breaks.
_WORDS = ["\n\n", " tide", " High", " Low", "user", "assistant"]
_TEMPORARY = tempfile.TemporaryDirectory(prefix="quirks")


def quirk_source(name):
    return (_FOLDER / f"{name}.jinja").read_text(encoding="utf-8")


def quirk(name):
    """A new Template, with its tokenizer."""
    return chatplate.load(quirk_folder(name))


@cache
def quirk_folder(name):
    """A model folder without weights, which transformers loads too."""
    source, ends = quirk_source(name), _ENDS.get(name, ["<|im_end|>"])
    special = ["<s>", *ends, *_BUILT_FROM_ROLES.get(name, ()), *_SPECIAL.findall(source)]
    return model_folder(Path(_TEMPORARY.name) / name, source, special, _PRINTED.findall(source), ends)


def model_folder(folder, source, special, printed, ends):
    """With a byte-level BPE tokenizer. Ids 0-255 are bytes, and BOS is the first of `special`."""
    spare = iter(range(256, 512))
    alphabet = [chr(b if chr(b).isprintable() and b != 32 else next(spare)) for b in range(256)]
    words = ["".join(alphabet[byte] for byte in word.encode()) for word in _WORDS]
    merges = list(dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word))))
    vocabulary = [*alphabet, *map("".join, merges)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": number, "content": text, "special": text in special, **flags}
        for number, text in enumerate(dict.fromkeys([*special, *printed]), len(vocabulary))
    ]
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    model = {"type": "BPE", "vocab": {word: n for n, word in enumerate(vocabulary)}, "merges": merges}
    files = {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": added,
            "pre_tokenizer": bytewise,
            "decoder": bytewise,
            "model": model,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": special[0],
            "eos_token": ends[0],
        },
        "generation_config.json": {"eos_token_id": [t["id"] for t in added if t["content"] in ends]},
    }
    folder.mkdir(exist_ok=True)
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content), encoding="utf-8")
    (folder / "chat_template.jinja").write_text(source, encoding="utf-8")
    return folder
