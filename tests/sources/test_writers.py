import json
import os
import signal
import subprocess
import sys
import tracemalloc
from functools import partial

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import chatplate
from chatplate.loading import load_model
from chatplate.sources.folder_writer import write_folder
from chatplate.sources.gguf_writer import write_gguf
from tests.support.models import tiny_gguf
from tests.support.servers import llama_server, post
from tests.support.sources import HI, TIDE, labelled, sample_gguf, write_files

NEW = {"default": labelled("new")}
BOTH = {**NEW, "tool_use": labelled("new tools")}
OLD = [{"name": name, "template": labelled(f"old {name}")} for name in ("default", "tool_use", "rag")]


def all_but_templates(path):
    reader = gguf.GGUFReader(path)
    fields = [
        b"".join(part.tobytes() for part in field.parts)
        for key, field in reader.fields.items()
        if "chat_template" not in key and key != "GGUF.kv_count"
    ]
    tensors = [(tensor.name, tensor.data.tobytes()) for tensor in reader.tensors]
    return fields, tensors, path.read_bytes()[reader.data_offset :]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": OLD,
        "x": {"chat_template": 1e30},
    }
    files = {
        "tokenizer.json": {"added_tokens": [], "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}},
        "tokenizer_config.json": json.dumps(settings, indent=3),
        "chat_template.json": {"chat_template": labelled("old json")},
        "chat_template.jinja": labelled("old jinja"),
        "additional_chat_templates/tool_use.jinja": labelled("old tools"),
        "weights/model.safetensors": "w" * (3 << 20),
    }
    return write_files(tmp_path / "model", files)


@settings(max_examples=30)
@given(st.text(), st.sampled_from([None, 8, 64, 4096]), st.sampled_from(list(gguf.GGUFEndian)))
def test_only_the_templates_of_a_gguf_change(tmp_path_factory, text, alignment, order):
    source, out = (tmp_path_factory.getbasetemp() / name for name in ("before.gguf", "after.gguf"))
    sample_gguf(source, OLD, fill=lambda w: alignment and w.add_custom_alignment(alignment), endianess=order)
    written = write_gguf(load_model(source), out, {"default": text, "tool_use": "T"}, force=True)

    assert written == ((out,), ("rag",))
    assert all_but_templates(out) == all_but_templates(source)
    assert {
        key: f.contents() for key, f in gguf.GGUFReader(out).fields.items() if "chat_template" in key
    } == {
        "tokenizer.chat_template": text,
        "tokenizer.chat_template.tool_use": "T",
        "tokenizer.chat_templates": ["tool_use"],
    }


@pytest.mark.parametrize("split", [False, True])
def test_llama_server_uses_the_new_template(tmp_path, monkeypatch, split):
    monkeypatch.setattr(gguf, "GGUFWriter", partial(gguf.GGUFWriter, split_max_tensors=5 * split))
    tiny_gguf(tmp_path / "m.gguf", OLD, script=["Hello", " there"])
    source = tmp_path / ("m-00002-of-00003.gguf" if split else "m.gguf")
    written = write_gguf(load_model(source), tmp_path / "out.gguf", NEW)
    with llama_server(written.files[0]) as url:
        for tools in ([], TIDE):
            assert post(f"{url}/apply-template", {"messages": HI, "tools": tools})["prompt"] == "new:Hi"
        answer = post(f"{url}/v1/chat/completions", {"messages": HI, "temperature": 0})
    assert answer["choices"][0]["message"]["content"] == "Hello there"


def test_in_place_needs_force_and_touches_only_the_first_shard(tmp_path):
    sample_gguf(tmp_path / "m.gguf", OLD, split_max_tensors=1)
    first, second, _ = sorted(tmp_path.iterdir())
    first.chmod(0o640)
    before = contents(tmp_path)
    with pytest.raises(chatplate.SourceError, match="exists; pass --force"):
        write_gguf(load_model(second), second, NEW)
    assert contents(tmp_path) == before

    assert write_gguf(load_model(second), second, NEW, force=True).files == (first,)
    assert chatplate.load(second).render(HI) == "new:Hi"
    assert first.stat().st_mode & 0o777 == 0o640


def test_memory_stays_flat_and_progress_is_told(tmp_path):
    source = sample_gguf(tmp_path / "m.gguf")
    os.truncate(source, 64 << 20)
    told = []
    tracemalloc.start()
    try:
        write_gguf(load_model(source), tmp_path / "out.gguf", NEW, progress=lambda *step: told.append(step))
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert len(told) > 60
    assert told[-1] == ((tmp_path / "out.gguf").stat().st_size,) * 2


def test_what_cannot_be_written_is_named(tmp_path, folder):
    source = sample_gguf(tmp_path / "m.gguf")
    model = load_model(source)
    for write, what, out, templates, cause in [
        (write_gguf, model, folder, NEW, "a folder or a device"),
        (write_gguf, model, tmp_path / "no/out.gguf", NEW, "No such file"),
        (write_gguf, model, tmp_path / "o-00001-of-00002.gguf", NEW, "the model has 1"),
        (write_gguf, load_model(folder), tmp_path / "o", NEW, "not a GGUF file"),
        (write_folder, model, tmp_path / "o", NEW, "not a model folder"),
        (write_folder, load_model(folder), source, NEW, "not a folder"),
        (write_folder, load_model(folder), tmp_path / "o", {**NEW, "../x": ""}, "cannot name a template"),
    ]:
        with pytest.raises(chatplate.SourceError, match=cause):
            write(what, out, templates, force=True)
    os.truncate(source, source.stat().st_size - 600)
    with pytest.raises(chatplate.SourceError, match="truncated"):
        write_gguf(model, tmp_path / "o", NEW)
    assert sorted(os.listdir(tmp_path)) == ["m.gguf", "model"]


@pytest.mark.parametrize("templates", [NEW, BOTH])
@pytest.mark.parametrize("place", ["model", "copy", "model/inside"])
def test_transformers_uses_the_new_template_and_no_copy_disagrees(folder, place, templates):
    out, before = folder.parent / place, contents(folder)
    write_folder(load_model(folder), out, templates, force=out == folder)

    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.chat_template == (templates if templates is BOTH else NEW["default"])
    assert all(copy.text == templates[copy.name] for copy in load_model(out).copies)
    after = contents(out)
    assert after["weights/model.safetensors"] == before["weights/model.safetensors"]
    assert after["tokenizer_config.json"].endswith(before["tokenizer_config.json"][-45:])
    assert not any(b"old" in data for data in after.values())
    assert out == folder or before.items() <= contents(folder).items()


def test_a_folder_of_links_is_copied_and_never_written_through(folder, tmp_path):
    before, links = contents(folder), tmp_path / "links"
    links.mkdir()
    for path in folder.glob("*.json"):
        (links / path.name).symlink_to(path)
    with pytest.raises(chatplate.SourceError, match="exists; pass --force"):
        write_folder(load_model(links), links, NEW)
    for out in (tmp_path / "copy", links):
        write_folder(load_model(links), out, NEW, force=True)
        assert chatplate.load(out).render(HI) == "new:Hi"
    assert contents(folder) == before


IN_PLACE = """
import os, resource, sys
from pathlib import Path
from chatplate.loading import load_model
from chatplate.sources import folder_writer, gguf_writer

path, fault = Path(sys.argv[1]), sys.argv[2]
model = load_model(path)
if fault == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (150, 150))
def progress(done, total):
    if fault == "killed" and done > total // 2:
        os.kill(os.getpid(), 9)
write = folder_writer.write_folder if path.is_dir() else gguf_writer.write_gguf
write(model, path, {"default": "x" * 100}, force=True, progress=progress)
"""


@pytest.mark.parametrize("fault", ["killed", "full"])
@pytest.mark.parametrize("kind", ["gguf", "folder"])
def test_a_failed_write_leaves_the_original_whole(folder, kind, fault):
    source = folder if kind == "folder" else sample_gguf(folder / "m.gguf", OLD)
    before = contents(folder)
    done = subprocess.run([sys.executable, "-Bc", IN_PLACE, source, fault], capture_output=True, text=True)
    if fault == "killed":
        assert done.returncode == -signal.SIGKILL
        assert {name: data for name, data in contents(folder).items() if ".partial" not in name} == before
    else:
        assert "SourceError: cannot write" in done.stderr
        assert contents(folder) == before
