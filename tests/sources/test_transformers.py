"""`load` on a tokenizer that transformers has loaded."""

import pickle
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

import chatplate
from tests.support.chats import chat
from tests.support.sources import HI, TIDE, labelled
from tests.support.tokenizers import KINDS, model_folder, tokenizer_of


def their_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize("kind", [*KINDS, "real"])
def test_it_gives_that_tokenizers_ids(kind, tmp_path, request):
    is_real = kind == "real"
    folder = (
        request.getfixturevalue("smollm2_folder") if is_real else model_folder(tmp_path, tokenizer_of(kind))
    )
    tokenizer, messages = AutoTokenizer.from_pretrained(folder), chat("SUAU", "{}: 1250 m, it's  潮")
    template = pickle.loads(pickle.dumps(chatplate.load(tokenizer)))
    assert template.encode(messages) == their_ids(tokenizer, messages)
    assert "<|im_end|>" in template.stop
    assert chatplate.load("chatml", tokenizer=tokenizer).encode(messages) == their_ids(tokenizer, messages)


def test_edits_count_until_it_is_loaded(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model_folder(tmp_path, tokenizer_of("byte-level")))
    tokenizer.add_special_tokens({"eos_token": "<|over|>"})
    tokenizer.chat_template = {
        "default": labelled("own") + "{{ eos_token }}",
        "tool_use": labelled("{{ tools[0].function.name }}"),
    }
    template, expected = chatplate.load(tokenizer), their_ids(tokenizer, HI)
    tokenizer.add_tokens(["Hi"])
    assert (template.render(HI), template.render(HI, TIDE, fit=False)) == ("own:Hi<|over|>", "tide:Hi")
    assert template.encode(HI) == expected
    assert template.encode([{"role": "user", "content": "<|over|>"}]).count(tokenizer.eos_token_id) == 1


def test_transformers_is_not_imported_and_other_objects_are_refused():
    code = "import chatplate, sys; chatplate.load('chatml'); sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(chatplate.SourceError, match="or a transformers tokenizer, not dict"):
        chatplate.load({})
