"""Which template wins."""

import logging
import pickle

import pytest

import chatplate
from chatplate.loading import from_text
from chatplate.model import Model, TemplateCopy
from tests.support.corpus import corpus_texts
from tests.support.sources import HI, TIDE, labelled, sample_gguf, write_files

CHATML = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
UNUSABLE = {
    "missing": None,
    "blank": " \n",
    "not text": 7,
    "unclosed": "{% for m in messages %}{{ m.content }}",
    "always refuses": "{{ raise_exception('no') }}",
    "always fails": "{% for m in messages %}{{ no_such_function(m) }}{% endfor %}",
    "constant": "some words",
    "Go": "{{ .Prompt }}",
    "prompt string": "USER: {prompt}",
    "not Unicode": labelled("\udc80"),
}
DEMANDING = {
    "tools": "{% for t in tools %}{{ t.function.name }}{% endfor %}{{ messages[0].content }}",
    "documents": "{{ documents[0].title }}{{ messages[0].content }}",
    "a variable": "{{ persona.upper() }}{{ messages[0].content }}",
    "a system message": "{{ messages[0].content }}{{ messages[1].content }}",
    "parts": "{% for p in messages[0].content %}{{ p.text }}{% endfor %}",
    "audio": "{% for p in messages[0].content %}{% if p.type == 'audio' %}<a>{% endif %}{% endfor %}",
    "its own field": "{{ messages[0].lang or raise_exception('give lang') }}{{ messages[0].content }}",
}


@pytest.fixture
def model(tmp_path):
    def write(template, **settings):
        if isinstance(template, dict):
            template = [{"name": name, "template": text} for name, text in template.items()]
        return write_files(tmp_path, {"tokenizer_config.json": {"chat_template": template, **settings}})

    return write


@pytest.mark.parametrize("kind", UNUSABLE)
def test_an_unusable_template_gives_one_logged_error_and_chatml(model, caplog, kind):
    folder = model(UNUSABLE[kind])
    template = chatplate.load(folder)
    assert template.render(HI) == pickle.loads(pickle.dumps(template)).render(HI) == CHATML
    assert template.origin.fallback
    [(logger, level, message)] = caplog.record_tuples
    assert (logger, level) == ("chatplate", logging.ERROR)
    assert "ChatML" in message and "--template" in message
    with pytest.raises(chatplate.SourceError, match=r"has (no|an unusable) chat template"):
        chatplate.load(folder, strict=True)


@pytest.mark.parametrize("need", DEMANDING)
def test_a_template_that_only_needs_more_is_kept(model, need):
    assert chatplate.load(model(DEMANDING[need]), strict=True).script.source == DEMANDING[need]


def test_no_real_template_is_thrown_away():
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    for name, text in corpus_texts("jinja/*.jinja").items():
        model = Model(name, special_tokens=tokens, copies=(TemplateCopy("file", "default", text),))
        assert not from_text(None, model).origin.fallback


def test_control_tokens_name_the_family_before_chatml(tmp_path):
    tokens = ["<start_of_turn>", "<end_of_turn>", "<bos>", "<eos>", "<pad>"]
    template = chatplate.load(sample_gguf(tmp_path / "m.gguf", None, tokens))
    assert template.render(HI) == "<bos><start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\n"
    assert template.origin.fallback and "control tokens" in template.origin.reason


def test_a_model_may_name_a_builtin(model, caplog):
    template = chatplate.load(model("monarch", bos_token="<B>", eos_token="<E>"), strict=True)
    assert template.render(HI) == "<B>user\nHi<E>\n<B>assistant\n"
    assert template.stop == ["<E>"]
    assert not caplog.records


def test_the_users_template_wins_and_the_models_is_not_looked_at(model, caplog):
    folder = model("{% broken", eos_token="</s>")
    assert chatplate.load(folder, template=labelled("mine") + "{{ eos_token }}").render(HI) == "mine:Hi</s>"
    assert chatplate.load(folder, template="chatml", strict=True).render(HI) == CHATML
    assert not caplog.records


def test_a_template_file_that_cannot_be_read_matters_only_if_it_is_chosen(tmp_path):
    write_files(tmp_path, {"chat_template.json": "{", "chat_template.jinja": labelled("own")})
    assert chatplate.load(tmp_path).render(HI) == "own:Hi"
    (tmp_path / "chat_template.jinja").write_text(labelled("é"), "cp1252")
    assert chatplate.load(tmp_path, template=labelled("mine")).render(HI) == "mine:Hi"
    assert "the encoding is not UTF-8" in chatplate.load(tmp_path).origin.reason


def test_the_users_broken_template_is_never_replaced(model):
    with pytest.raises(chatplate.TemplateError, match=r"line 2: .*'for'"):
        chatplate.load(model(labelled("own")), template="\n{% for m in messages %}{{ m.content }}")


def test_only_the_chosen_named_template_is_compiled(model):
    folder = model({"default": labelled("default"), "tool_use": "{% broken", "rag": labelled("rag")})
    assert chatplate.load(folder).render(HI) == "default:Hi"
    assert chatplate.load(folder, template="rag").render(HI, TIDE, fit=False) == "rag:Hi"
    assert chatplate.load(folder, template="default").render(HI, TIDE, fit=False) == "default:Hi"
    with pytest.raises(chatplate.TemplateError, match=r"\(tool_use\)"):
        chatplate.load(folder, template="tool_use")
    with pytest.raises(chatplate.SourceError, match="the model's templates are default, tool_use, rag"):
        chatplate.load(folder, template="raag")


def test_tool_use_still_serves_tools_when_there_is_no_default(model):
    template = chatplate.load(model({"tool_use": labelled("tools")}))
    assert (template.render(HI), template.render(HI, TIDE, fit=False)) == (CHATML, "tools:Hi")


def test_one_models_template_with_anothers_tokens(model, tmp_path):
    donor = sample_gguf(tmp_path / "m.gguf", labelled("donor") + "{{ eos_token }}")
    folder = model(labelled("own"), eos_token="<E>")
    assert chatplate.load(folder, template=donor).render(HI) == "donor:Hi<E>"
    with pytest.raises(chatplate.SourceError, match="has no chat template"):
        chatplate.load(folder, template=sample_gguf(tmp_path / "bare.gguf"))
