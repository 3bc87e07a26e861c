"""Against `tokenizers` 0.23 on the untouched file, and its offsets. test_install.py does 1.x."""

import json
import random
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, normalizers

import chatplate
from chatplate.loading import load_model
from chatplate.tokens import releases
from chatplate.tokens.cache import Cache
from chatplate.tokens.tokenizer import PromptTokenizer
from tests.support.sources import HI
from tests.support.tokenizers import CONTROLS, KINDS, SNIPPETS, model_folder, tokenizer_of

TEXTS = st.lists(st.sampled_from([*SNIPPETS, "e\u0301"]), max_size=6).map("".join)
HARMLESS = TEXTS.filter(lambda text: "<s>" not in text)


def prompts(texts):
    pairs = st.lists(st.tuples(st.sampled_from(CONTROLS[1:]), texts), max_size=4)
    return st.builds(lambda first, rest: [first, *(part for pair in rest for part in pair)], texts, pairs)


def both(folder, reference):
    return PromptTokenizer(load_model(model_folder(folder, reference)), frozenset(CONTROLS)), reference


@pytest.fixture(scope="module", params=KINDS)
def plain(request, tmp_path_factory):
    return both(tmp_path_factory.mktemp("plain"), tokenizer_of(request.param))


@pytest.mark.parametrize("flag", ["special", "lstrip", "rstrip", "single_word", "normalized"])
@pytest.mark.parametrize("kind", KINDS)
def test_ids_are_those_of_the_whole_text(kind, flag, tmp_path):
    ours, reference = both(tmp_path, tokenizer_of(kind, **{flag: True}))
    # Where the added token fails to match, the reference's model makes the same token out of its text.
    is_leaky = kind != "byte-level" and flag in ("single_word", "normalized")

    @settings(max_examples=40)
    @given(prompts(HARMLESS))
    def check(parts):
        if is_leaky and (kind == "unigram" or "<s>" in parts):
            return
        assert ours.encode(parts) == reference.encode("".join(parts)).ids

    check()


@settings(max_examples=60)
@given(prompts(st.lists(TEXTS | st.sampled_from(CONTROLS), max_size=3).map("".join)))
def test_text_never_becomes_a_control_token_and_none_is_lost(plain, parts):
    ours, reference = plain
    ids, controls = ours.encode(parts), list(map(reference.token_to_id, CONTROLS))
    assert [reference.id_to_token(i) for i in ids if i in controls] == parts[1::2]
    assert ours.decode(ids) == reference.decode(ids, skip_special_tokens=False)
    composed = normalizers.NFC().normalize_str
    assert composed(ours.decode(ids)).replace(" ", "") == composed("".join(parts)).replace(" ", "")


def test_nor_when_a_control_token_is_one_character(tmp_path):
    reference = tokenizer_of("sentencepiece")
    reference.add_special_tokens(["⚓"])
    ours = PromptTokenizer(load_model(model_folder(tmp_path, reference)), frozenset([*CONTROLS, "⚓"]))
    ids = ours.encode(["", "⚓", "⚓"])
    assert ids.count(reference.token_to_id("⚓")) == 1 and ours.decode(ids) == "⚓⚓"


def test_nor_does_text_that_the_normalizer_turns_into_one(tmp_path):
    reference = tokenizer_of("unigram")
    reference.normalizer = normalizers.NFKC()
    ours, _ = both(tmp_path, reference)
    assert reference.token_to_id("<s>") in reference.encode("＜ｓ＞").ids
    assert reference.token_to_id("<s>") not in ours.encode(["＜ｓ＞"])


@settings(max_examples=150)
@given(prompts(HARMLESS), st.lists(st.integers(0, 60), max_size=8, unique=True))
def test_a_mask_holds_the_tokens_that_the_offsets_put_in_its_spans(plain, parts, places):
    ours, reference = plain
    text = "".join(parts)
    # The offsets put a composed "é" on the "e" alone, so no span starts or ends at the accent.
    places = sorted(place for place in places if place <= len(text) and text[place : place + 1] != "\u0301")
    spans = list(zip(places[::2], places[1::2], strict=False))
    offsets = reference.encode(text).offsets
    expected = [int(any(a < end and start < b for start, end in spans)) for a, b in offsets]
    assert ours.tokenize(parts).mask(spans) == expected


def test_a_long_text_gets_the_ids_that_it_would_in_one_go(plain, monkeypatch):
    monkeypatch.setattr(releases, "_LONG", 600)
    ours, reference = plain
    text = "".join(random.Random(3).choices(SNIPPETS, k=10_000)).replace("<s>", "")
    parts = [text, "<|im_end|>", "x" * 2000 + text, "<|im_start|>", ""]
    assert ours.encode(parts) == reference.encode("".join(parts)).ids


def test_places_in_a_real_vocabulary_in_any_order(smollm2_folder):
    reference = Tokenizer.from_file(str(smollm2_folder / "tokenizer.json"))
    parts = ["", "<|im_start|>", "assistant\n\nMarée 潮 1.8 m\n\nUser: again", "<|im_end|>", "\n"]
    tokens = PromptTokenizer(load_model(smollm2_folder), frozenset(parts[1::2])).tokenize(parts)
    offsets = reference.encode("".join(parts)).offsets
    *_, length = accumulate(map(len, parts))
    for place in [*range(length), *reversed(range(length))]:
        expected = [index for index, (start, end) in enumerate(offsets) if start <= place < end]
        assert list(tokens.covering(place, place + 1)) == expected


@pytest.mark.parametrize("wrong", [-1, 10**7, 2**40, "1", 1.0])
def test_an_id_outside_the_vocabulary_is_named(plain, wrong):
    with pytest.raises(chatplate.MessageError, match="is not the id of a token"):
        plain[0].decode([5, wrong])


def test_a_lone_surrogate_is_named(plain):
    with pytest.raises(chatplate.Error, match=r"lone surrogate at 'ab\\ud800'"):
        plain[0].encode(["ab\ud800"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda spec: spec.pop("model"), "missing required field `model`"),
        (lambda spec: spec["model"].update(vocab=[1]), r"\$\.model\.vocab\[0\]"),
        (lambda spec: spec["added_tokens"][0].pop("id"), r"\$\.added_tokens\[0\]"),
        (lambda spec: spec.update(normalizer={"type": "Tidal"}), "cannot read it"),
        (lambda spec: spec["model"]["merges"].append(["no", "such"]), "cannot read it"),
    ],
)
def test_a_damaged_tokenizer_is_one_error(tmp_path, damage, cause):
    path = model_folder(tmp_path, tokenizer_of("sentencepiece")) / "tokenizer.json"
    damage(spec := json.loads(path.read_bytes()))
    path.write_text(json.dumps(spec))
    with pytest.raises(chatplate.SourceError, match=cause):
        chatplate.load(tmp_path).encode(HI)


def test_the_cache_is_bounded_and_encodes_a_text_once():
    seen = []
    cache = Cache(lambda texts: [seen.append(text) or [len(text)] for text in texts], capacity=1000)
    assert cache.encode(["a", "bb", "a"]) == [[1], [2], [1]]
    assert cache.encode(["bb", "ccc"]) == [[2], [3]]
    assert sorted(seen) == ["a", "bb", "ccc"]
    for number in range(100):
        assert cache.encode([f"{number:0100}"]) == [[100]]
        assert cache.weight <= 1000
