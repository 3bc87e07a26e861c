"""Small tokenizers of each real kind, trained here so that they need no download."""

import json
import textwrap
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tests.support.models import byte_alphabet

CONTROLS = ["<unk>", "<s>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SNIPPETS = [
    *(" ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", "\t's", "'s", "'LL", "the", " tide", "HighTide", "é"),
    *("潮汐", "привет", "12345", "3.14", "😀", "...", "/", "(x)", "<", "|>", "s>", "_", "\u00a0"),
]
KINDS = ["byte-level", "sentencepiece", "sentencepiece-legacy", "unigram"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def _texts():
    """With no emoji, which is left for SentencePiece to spell in bytes."""
    mixed = [a + b for a in SNIPPETS for b in SNIPPETS if a + b != "<s>" and "😀" not in (a, b)]
    return [*Path(textwrap.__file__).read_text("utf-8").splitlines(keepends=True), *mixed]


@cache
def byte_level_merges():
    """Learned with no pre-tokenizer, so they span every boundary, and a wrong split gives other ids."""
    return _train(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False), byte_alphabet())


@cache
def sentencepiece_merges():
    return _train(pre_tokenizers.Metaspace(split=False), [])


def _train(pre_tokenizer, alphabet):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=2500, initial_alphabet=alphabet, max_token_length=12, show_progress=False
    )
    tokenizer.train_from_iterator(_texts(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(merge) for merge in model["merges"]]


def tokenizer_of(kind, **flags):
    """In the SentencePiece kinds, as in real ones, the model itself can make `<s>` out of text."""
    if kind == "byte-level":
        words, merges = byte_level_merges()
        tokenizer = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, merges))
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        words, merges = sentencepiece_merges()
        words = list(dict.fromkeys([*CONTROLS, *_BYTES, *words, "<s"]))
        if kind == "unigram":
            scored = [(word, -1.0 - n / 1024) for n, word in enumerate(words)]
            tokenizer = Tokenizer(models.Unigram(scored, 0, byte_fallback=True))
        else:
            merges = list(dict.fromkeys([("<", "s"), ("<s", ">"), *merges]))
            vocabulary = {word: n for n, word in enumerate(words)}
            tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
        if kind == "sentencepiece-legacy":
            steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
            tokenizer.normalizer = normalizers.Sequence(steps)
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens([AddedToken(text, **{"normalized": False, **flags}) for text in CONTROLS])
    return tokenizer


def model_folder(folder, tokenizer, template=CHATML):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({**config, "chat_template": template}))
    return folder


def vocabulary_gguf(path, kind, pre=None, fill=lambda writer: None, controls=()):
    """A model that llama-server loads. `kind` is GGUF's: "gpt2", "llama" (SentencePiece) or "gemma4"."""
    words, merges = byte_level_merges() if kind == "gpt2" else sentencepiece_merges()
    fallback = [] if kind == "gpt2" else _BYTES
    tokens = [*CONTROLS, *controls, "<think>", *fallback, *words]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_block_count(1)
    writer.add_embedding_length(32)
    writer.add_feed_forward_length(32)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model(kind)
    writer.add_token_list(tokens)
    writer.add_token_types([2] + [3] * (3 + len(controls)) + [4] + [6] * len(fallback) + [1] * len(words))
    if kind == "llama":
        # As in Llama 2, runs of spaces tie for the worst score.
        writer.add_token_scores(
            [-1e9 if set(token) == {"▁"} else -float(n) for n, token in enumerate(tokens)]
        )
    else:
        writer.add_token_merges([" ".join(merge) for merge in merges])
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(3)
    writer.add_chat_template(CHATML)
    fill(writer)
    writer.add_tensor("token_embd.weight", np.ones((len(tokens), 32), "f4"))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(32, "f4"))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((32, 32), "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
