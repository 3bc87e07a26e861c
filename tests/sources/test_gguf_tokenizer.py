"""A bare GGUF's ids, against a real llama-server's."""

import random

import pytest

import chatplate
from chatplate.sources.gguf_tokenizer import PRE_TOKENIZERS
from tests.support.servers import llama_server, post
from tests.support.sources import HI
from tests.support.tokenizers import SNIPPETS, vocabulary_gguf


def chats():
    chance = random.Random(11)
    for _ in range(8):
        texts = ["".join(chance.choices(SNIPPETS, k=60)).replace("<s>", "") for _ in range(3)]
        yield [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def assert_same_ids(path):
    template = chatplate.load(path)
    with llama_server(path, "--no-warmup") as url:
        for messages in chats():
            theirs = post(f"{url}/tokenize", {"content": template.render(messages), "add_special": True})
            assert template.encode(messages) == theirs["tokens"]


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_each_pre_tokenizer(pre, tmp_path):
    assert_same_ids(vocabulary_gguf(tmp_path / "m.gguf", "gpt2", pre))


@pytest.mark.parametrize(
    "fill",
    [
        lambda writer: None,
        lambda writer: writer.add_add_space_prefix(False),
        lambda writer: writer.add_add_bos_token(False),
    ],
)
def test_sentencepiece(fill, tmp_path):
    assert_same_ids(vocabulary_gguf(tmp_path / "m.gguf", "llama", fill=fill))


def test_tokens_that_llama_cpp_makes_swallow_spaces(tmp_path):
    path = tmp_path / "m.gguf"
    extra = ["</s>", "<|endoftext|>"]  # which it expects under this name
    assert_same_ids(vocabulary_gguf(path, "llama", fill=lambda w: w.add_name("Phi3"), controls=extra))


def test_gemma_4_gets_bos_whatever_the_file_says(tmp_path):
    path = vocabulary_gguf(tmp_path / "m.gguf", "gemma4", fill=lambda w: w.add_add_bos_token(False))
    assert chatplate.load(path).encode(HI)[0] == 1
    assert_same_ids(path)


def test_a_real_vocabulary(smollm2_gguf):
    assert_same_ids(smollm2_gguf)


@pytest.mark.parametrize(
    ("kind", "pre", "cause"),
    [
        ("gpt2", "tidal", "has the unknown pre-tokenizer 'tidal'"),
        ("gpt2", "default", "names no pre-tokenizer"),
        ("gpt2", None, "names no pre-tokenizer"),
        ("rwkv", None, "has no BPE or SentencePiece vocabulary"),
    ],
)
def test_nothing_is_guessed(kind, pre, cause, tmp_path):
    template = chatplate.load(vocabulary_gguf(tmp_path / "m.gguf", kind, pre))
    assert "Hi" in template.render(HI)
    with pytest.raises(chatplate.SourceError, match=f"{cause}.*--tokenizer"):
        template.encode(HI)
