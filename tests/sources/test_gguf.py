import pickle
import struct
import tracemalloc

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate.loading import load_model
from chatplate.sources.gguf_header import Header
from tests.support.sources import HI, TIDE, labelled, sample_gguf

ORDERS = list(gguf.GGUFEndian)


def header_of(data):
    return Header(lambda offset, size: data[offset : offset + size], "m.gguf")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("order", ORDERS)
def test_both_versions_in_both_byte_orders(tmp_path, order, version):
    tokens = [*(f"wörd{n}" for n in range(600)), "<s>", "</s>", "<eot>"]
    path = sample_gguf(tmp_path / "m.gguf", "{{ bos_token }}" + labelled("é"), tokens, endianess=order)
    data = path.read_bytes()
    path.write_bytes(data[:4] + version.to_bytes(4, order.name.lower()) + data[8:])

    template = chatplate.load(path)
    assert template.render(HI) == "<s>é:Hi"
    model = template.model
    assert (model.end_tokens, model.adds_bos, model.context_length) == (("</s>", "<eot>"), True, 4096)
    added = pickle.loads(pickle.dumps(model)).added_tokens()
    assert added == (("<s>", 600, True), ("</s>", 601, True), ("<eot>", 602, True))


@settings(max_examples=25)
@given(
    st.lists(st.text(min_size=1), min_size=3, max_size=20),
    st.integers(1, 40),
    st.lists(st.one_of(st.text(min_size=1), st.booleans(), st.integers(-(2**31), 2**31 - 1)), max_size=5),
    st.sampled_from(ORDERS),
)
def test_values_equal_the_gguf_packages(tmp_path_factory, tokens, repeats, values, order):
    def fill(writer):
        writer.add_array("nested", [[1, 2], [3]])
        for number, value in enumerate(values):
            writer.add_key_value(f"k{number}", value, gguf.GGUFValueType.get_type(value))

    path = tmp_path_factory.getbasetemp() / "generated.gguf"
    sample_gguf(path, None, tokens * repeats, fill, endianess=order)
    header, fields = header_of(path.read_bytes()), gguf.GGUFReader(path).fields

    assert list(header.entries) == [key for key in fields if not key.startswith("GGUF.")]
    for number, value in enumerate(values):
        assert header.value(f"k{number}", type(value)) == fields[f"k{number}"].contents()
    expected = dict(list(enumerate(fields["tokenizer.ggml.tokens"].contents()))[::7])
    assert header.strings("tokenizer.ggml.tokens", expected) == expected


def test_named_templates(tmp_path):
    named = [{"name": name, "template": labelled(name)} for name in ("default", "tool_use", "rag")]
    path = sample_gguf(tmp_path / "m.gguf", named)
    assert chatplate.load(path).render(HI) == "default:Hi"
    assert chatplate.load(path).render(HI, TIDE, fit=False) == "tool_use:Hi"
    assert chatplate.load(path, template="rag").render(HI) == "rag:Hi"


def test_any_shard_leads_to_the_first(tmp_path):
    sample_gguf(tmp_path / "m.gguf", labelled("own"), split_max_tensors=1)
    second = tmp_path / "m-00002-of-00003.gguf"
    assert chatplate.load(second).render(HI) == chatplate.load(tmp_path).render(HI) == "own:Hi"

    (tmp_path / "m-00001-of-00003.gguf").unlink()
    with pytest.raises(chatplate.SourceError, match=r"m-00001-of-00003\.gguf, is missing"):
        chatplate.load(second)
    with pytest.raises(chatplate.SourceError, match="file 2 of a split GGUF"):
        chatplate.load(second.rename(tmp_path / "renamed.gguf"))


def test_a_blob_with_no_suffix(tmp_path):
    assert chatplate.load(sample_gguf(tmp_path / "sha256-0a", labelled("own"))).render(HI) == "own:Hi"


def test_every_truncation_is_an_error(tmp_path):
    data = sample_gguf(tmp_path / "m.gguf", labelled("own")).read_bytes()
    for size in range(4, header_of(data).metadata_end):
        with pytest.raises(chatplate.SourceError, match="truncated"):
            header_of(data[:size])


def test_a_lie_in_any_place_is_an_error_or_harmless_and_costs_little(tmp_path):
    path = sample_gguf(tmp_path / "m.gguf", labelled("own"))
    data, refused = path.read_bytes(), 0
    tracemalloc.start()
    try:
        for offset in range(4, header_of(data).metadata_end):
            for lie in (2**64 - 1, 2**21):
                path.write_bytes(data[:offset] + struct.pack("<Q", lie) + data[offset + 8 :])
                try:
                    load_model(path).added_tokens()
                except chatplate.SourceError:
                    refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refused > 300
    assert peak < 8 << 20


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1 is not supported"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**40), "claims 1,099,511,627,776 keys"),
        (b"GGUF" + struct.pack("<IQQQcI", 3, 0, 1, 1, b"k", 9) + struct.pack("<IQ", 9, 1) * 99, "nested"),
    ],
)
def test_what_is_not_a_gguf_is_named(tmp_path, data, cause):
    (tmp_path / "m.gguf").write_bytes(data)
    with pytest.raises(chatplate.SourceError, match=cause):
        chatplate.load(tmp_path / "m.gguf")
