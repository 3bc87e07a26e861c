"""Edits a tokenizer.json so that no text can become a control token.

Each control token keeps its id and its flags, but goes by a random alias. Its real spelling is then ordinary
text, even in a SentencePiece vocabulary that lists `<s>` as a word, or after NFKC has turned `＜s＞` into it.
"""

import os
import re
from typing import Any

from chatplate.model import Model

# Text has no other spelling for a vocabulary's single characters, or for SentencePiece's bytes.
_INDIVISIBLE = re.compile(r".|<0x[0-9A-F]{2}>")
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)


def added_tokens(spec: dict[str, Any], model: Model) -> list[dict[str, Any]]:
    """As in transformers, the model's other files can add tokens, or make a word special."""
    ids = _ids(spec)
    added = {token["content"]: token for token in spec.get("added_tokens", ())}
    following = max([len(ids), *(token["id"] + 1 for token in added.values())])
    named = [
        (text, ids[text], True)
        for text in model.special_tokens.values()
        if isinstance(text, str) and text in ids
    ]
    for text, token_id, special in (*(model.added_tokens() or ()), *named):
        if text not in added and token_id == ids.get(text, following):
            added[text] = {"id": token_id, "content": text, "special": special, **_FLAGS}
            following = max(following, token_id + 1)
    return list(added.values())


def aliases_for(texts: list[str], spec: dict[str, Any]) -> dict[str, str]:
    secret = os.urandom(8).hex()
    # In ASCII, so that an ASCII prompt reaches the tokenizer with no conversion.
    aliases = {text: f"\x7f{secret}{number:06x}\x7f" for number, text in enumerate(texts)}
    if short := [text for text in texts if _INDIVISIBLE.fullmatch(text)]:
        words = _ids(spec)
        aliases |= {text: text for text in short if text in words}
    return aliases


def _ids(spec: dict[str, Any]) -> dict[str, int]:
    vocabulary = spec["model"]["vocab"]
    return vocabulary if isinstance(vocabulary, dict) else {word: n for n, (word, _) in enumerate(vocabulary)}


def renamed(spec: dict[str, Any], added: list[dict[str, Any]], aliases: dict[str, str]) -> dict[str, Any]:
    """A tokenizer with these aliases, which adds nothing to a text and cuts nothing from it."""
    aliases = {text: alias for text, alias in aliases.items() if text != alias}
    model = dict(spec["model"])
    if isinstance(vocabulary := model["vocab"], list):
        model["vocab"] = [(aliases.get(word, word), score) for word, score in vocabulary]
    elif words := aliases.keys() & vocabulary.keys():
        model["vocab"] = {aliases.get(word, word): token_id for word, token_id in vocabulary.items()}
        if "merges" in model:
            pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
            model["merges"] = [p for p in pairs if words.isdisjoint(p) and "".join(p) not in words]
    if model.get("unk_token") in aliases:
        model["unk_token"] = aliases[model["unk_token"]]
    added = [{**token, "content": aliases.get(token["content"], token["content"])} for token in added]
    unused = dict.fromkeys(("post_processor", "truncation", "padding"))
    return {**spec, **unused, "model": model, "added_tokens": added}
