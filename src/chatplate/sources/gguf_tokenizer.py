"""A GGUF's vocabulary as a tokenizer.json that gives llama.cpp's ids."""

from collections.abc import Iterable
from typing import Any

from chatplate.errors import SourceError
from chatplate.model import AddedToken
from chatplate.sources.gguf_header import Header

TOKENS = "tokenizer.ggml.tokens"
_LONGEST_WORD = 512  # SentencePiece's own limit
_ADVICE = "name its tokenizer.json, folder or Hub id with --tokenizer (tokenizer= in Python)"

# A GGUF holds only a name for the patterns that split text into words. These are each model's own.
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _words(digits: str) -> str:
    return rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{digits}|{_SIGNS}[\r\n]*|{_SPACES}"


def _cased_words(digits: str, suffix: str = "") -> str:
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{_LEAD}{upper}*{lower}+{suffix}|{_LEAD}{upper}+{lower}*{suffix}"
    return rf"{words}|{digits}|{_SIGNS}[\r\n/]*|{_SPACES}"


_FAMILIES = {
    "gpt-2 phi-2 mpt olmo jais gigachat a.x-4.0 mellum exaone4 trillion granite-docling": [_GPT2],
    "smollm starcoder refact command-r codeshell exaone minerva-7b": [_DIGIT, _GPT2],
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 dbrx smaug-bpe glm4 chatglm-bpe": [
        _words(_DIGITS)
    ],
    "qwen2 deepseek-r1-qwen kormo megrez stablelm2 hunyuan solar-open grok-2": [_words(_DIGIT)],
    "qwen35": [rf"{_SUFFIX}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"],
    "seed-coder": [rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{_SPACES}"],
    "tekken": [_cased_words(_DIGIT)],
    "gpt-4o llama4 kanana2 minimax-m2": [_cased_words(_DIGITS, f"{_SUFFIX}?")],
    "deepseek-v3 hunyuan-dense joyai-llm": [
        _DIGITS,
        "[一-龥\u3040-ゟ゠-ヿ]+",
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
    ],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+", _DIGIT],
    "falcon": [r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9][0-9][0-9]"],
}
PRE_TOKENIZERS = {name: patterns for names, patterns in _FAMILIES.items() for name in names.split()}
# With these, llama.cpp adds BOS unless told not to, and takes a word that is in the vocabulary whole.
LIKE_LLAMA3 = {*"llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 pixtral tekken".split()}

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def tokenizer_of(header: Header, added: Iterable[AddedToken]) -> dict[str, Any]:
    kind = header.value("tokenizer.ggml.model", str)
    if kind not in ("gpt2", "llama", "gemma4") or TOKENS not in header.entries:
        raise SourceError(f"{header.name} has no BPE or SentencePiece vocabulary: {_ADVICE}")
    spec = _byte_level(header) if kind == "gpt2" else _sentencepiece(header, kind)
    words = header.all_strings(TOKENS)
    vocabulary = {word or f"[EMPTY_{number}]": number for number, word in enumerate(words)}
    if len(vocabulary) != len(words):
        raise SourceError(f"{header.name} lists a token twice, or one that is not UTF-8: {_ADVICE}")
    if kind == "llama":
        merges = _merges_by_score(vocabulary, header)
    else:
        pairs = (merge.partition(" ")[::2] for merge in header.all_strings("tokenizer.ggml.merges"))
        merges = [(a, b) for a, b in pairs if a in vocabulary and b in vocabulary and a + b in vocabulary]
    spec["model"] |= {"type": "BPE", "vocab": vocabulary, "merges": merges}
    return {"version": "1.0", "added_tokens": _added(header, added), **spec}


def _byte_level(header: Header) -> dict[str, Any]:
    name = header.value("tokenizer.ggml.pre", str)
    if name not in PRE_TOKENIZERS:
        # "default" is what a converter writes when it does not know.
        lack = (
            "names no pre-tokenizer"
            if name in (None, "default")
            else f"has the unknown pre-tokenizer {name!r:.60}"
        )
        raise SourceError(f"{header.name} {lack}, so its ids would be a guess: {_ADVICE}")
    steps = map(_split, PRE_TOKENIZERS[name])
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, _BYTE_LEVEL]},
        "model": {"ignore_merges": name in LIKE_LLAMA3},
        "decoder": _BYTE_LEVEL,
    }


def _split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _sentencepiece(header: Header, kind: str) -> dict[str, Any]:
    stated = header.value("tokenizer.ggml.add_space_prefix", bool)
    steps: list[Any] = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    undo: list[Any] = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}]
    undo += {"type": "ByteFallback"}, {"type": "Fuse"}
    if kind == "llama" and stated is not False:
        steps.insert(0, {"type": "Prepend", "prepend": "▁"})
        undo.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": _split(r"\n+") if kind == "gemma4" else None,
        "model": {"byte_fallback": True},
        "decoder": {"type": "Sequence", "decoders": undo},
    }


def _merges_by_score(vocabulary: dict[str, int], header: Header) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours that make the token with the best score, the leftmost first.

    Llama 2's runs of spaces all score the same. Putting the longest left half first keeps a run growing
    from its left, as it does there.
    """
    scores = dict(enumerate(header.numbers("tokenizer.ggml.scores")))
    ranked = sorted(
        (-scores.get(number, 0), -cut, word)
        for word, number in vocabulary.items()
        if len(word) <= _LONGEST_WORD
        for cut in range(1, len(word))
        if word[:cut] in vocabulary and word[cut:] in vocabulary
    )
    return [(word[:-cut], word[-cut:]) for _, cut, word in ranked]


def _added(header: Header, added: Iterable[AddedToken]) -> list[dict[str, Any]]:
    # GGUF has no flag for tokens that swallow the spaces after them, so llama.cpp goes by this name.
    name = (header.value("general.name", str) or "").lower()
    strips = "phi-3" in name or "phi3" in name
    flags = dict.fromkeys(("single_word", "lstrip", "normalized"), False)
    return [
        {
            "id": token.id,
            "content": token.text,
            "special": token.special,
            **flags,
            "rstrip": strips and token.text not in ("<unk>", "<s>", "<|endoftext|>"),
        }
        for token in added
        if token.text
    ]
