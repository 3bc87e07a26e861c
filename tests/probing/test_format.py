import json
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatplate import Error, Template
from chatplate.dialects.jinja.generator import write_jinja
from chatplate.probing.builtins import BUILTINS
from chatplate.probing.layout import BOS, EOS, TRIMS, Layout, Tail, Turn, fill
from tests.support.chats import chat, plain_grid
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS, transformers_render

LOOP = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|done|>{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|assistant|>{% endif %}"


def format_of(source):
    return Template(source, special_tokens=SPECIAL_TOKENS).format


def test_a_layout_is_learned():
    system, user, assistant = (Turn(f"<|{role}|>", "<|done|>") for role in ("system", "user", "assistant"))
    found = format_of("{{ bos_token }}" + LOOP + PROMPT)
    assert found.layout == Layout(system, user, assistant, "<|assistant|>", BOS, later_system=system)
    assert (found.layout_problem, found.family, found.writes_bos) == (None, None, True)
    assert found.stop == ("<|done|>",)
    assert found.variables == {"bos_token", "messages", "add_generation_prompt"}


def test_bos_is_seen_however_it_is_written():
    assert format_of("<s>" + LOOP).writes_bos
    assert Template("{{ bos_token }}" + LOOP).format.writes_bos
    assert not format_of(LOOP).writes_bos


def test_a_default_system_prompt_keeps_its_date_open():
    turn = "<|system|>It is {{ strftime_now('%d %B %Y') }}.<|done|>"
    default = "{% if messages[0].role != 'system' %}" + turn + "{% endif %}"
    layout = format_of(default + LOOP + PROMPT).layout
    assert layout.default_system == "It is {{today:%d %B %Y}}."
    assert time.strftime("%d %B %Y") in transformers_render(write_jinja(layout), chat("U"))


def test_a_system_message_that_the_template_refuses_leads_the_first_question():
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    layout = format_of(refusal + LOOP + PROMPT).layout
    assert (layout.system_place, layout.system) == ("first_user", Turn("", "\n\n"))


def test_the_family_comes_from_the_output_and_not_the_source():
    turn = "{{ '<|im_' + 'start|>' + m.role + '\\n' + m.content + eos_token + '\\n' }}"
    source = "{% for m in messages %}" + turn + "{% endfor %}"
    for text in (source, source.replace("+", "~")):
        assert Template(text, special_tokens={"eos_token": "<|im_end|>"}).format.family == "chatml"
    assert format_of("{# <|im_start|> <|im_end|> #}" + LOOP).family is None


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% for m in messages | reverse %}{{ m.content }}{% endfor %}", "once and in order"),
        ("{{ raise_exception('tools only') }}", "tools only"),
        ("{% for m in messages %}Round {{ loop.index }}: {{ m.content }}{% endfor %}", "more than the roles"),
    ],
)
def test_it_says_why_a_layout_is_missing_or_inexact(source, cause):
    assert cause in format_of(source).layout_problem


@pytest.mark.parametrize(
    ("turn", "stop"),
    [
        ("{{ m.role }}: {{ m.content }}{{ eos_token }}\n", "</s>"),
        ("{{ m.role | title }}: {{ m.content }}\n", "\nUser:"),
        ("<|{{ m.role }}|>{{ m.content }}", "<|user|>"),
        ("{% if m.role == 'user' %}Round {{ loop.index }}: {% endif %}{{ m.content }}\n", "\nRound"),
        ("{{ m.role }}\n{{ m.content }}~e]\n", "~e]"),
        ("{% for t in tools %}{% endfor %}<{{ m.role }}>{{ m.content }}<over>", "<over>"),
    ],
)
def test_stop_strings(turn, stop):
    assert format_of("{% for m in messages %}" + turn + "{% endfor %}").stop == (stop,)


def test_a_marker_that_also_closes_reasoning_is_no_stop_string():
    source = (
        "{% for m in messages %}<go>{{ m.role }}"
        "{% if m.reasoning_content %}<mind>{{ m.reasoning_content }}<over><go>{{ m.role }}{% endif %}"
        "<say>{{ m.content }}<over>{% endfor %}"
        "{% if add_generation_prompt %}<go>assistant{% endif %}"
    )
    assert format_of(source).stop == ("<go>user<say>",)


def test_all_of_it_is_json():
    facts = format_of(LOOP + PROMPT).to_dict()
    assert json.loads(json.dumps(facts)) == facts
    assert facts["layout"]["user"] == {"open": "<|user|>", "close": "<|done|>", "trim": "none"}


def test_rendering_probes_no_format():
    code = (
        "import sys, chatplate\n"
        "chatplate.Template('{{ messages[0].content }}').render([{'role': 'user', 'content': 'Hi'}])\n"
        "print(*(name for name in sys.modules if name.startswith('chatplate.probing.')))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == []


PIECES = ["<a>", "<b>", "[C]", "word", ":", " ", "\n", "\r", "'", "\\", "{%", "#}", "潮", BOS, EOS]
texts = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
turns = st.builds(Turn, texts, texts, st.sampled_from(list(TRIMS)))
layouts = st.builds(
    Layout,
    turns,
    turns,
    turns,
    texts,
    start=texts,
    ending=texts,
    default_system=st.none() | texts.filter(bool).map("Be {}.".format),
    system_place=st.sampled_from(["own_turn", "first_user", "last_user"]),
    later_system=st.none() | turns,
    first_user=st.none() | turns,
    system_user=st.none() | turns,
    last_assistant=st.none() | turns,
    after_assistant=st.none() | st.builds(Tail, texts, texts),
)


@settings(max_examples=60)
@given(layouts)
def test_any_layout_is_written_as_jinja_that_gives_its_prompts(layout):
    source = write_jinja(layout)
    for messages, prompted in plain_grid():
        prompt = transformers_render(source, messages, add_generation_prompt=prompted)
        assert prompt == fill(layout.write(messages, prompted), SPECIAL_TOKENS)


@settings(max_examples=60)
@given(layouts)
def test_a_learned_layout_is_exact_or_says_that_it_is_not(layout):
    found = format_of(write_jinja(layout))
    if found.layout_problem is None:
        for messages, prompted in plain_grid():
            learned, original = (
                fill(one.write(messages, prompted), SPECIAL_TOKENS) for one in (found.layout, layout)
            )
            assert learned == original


def rendered(template, messages, prompted, fit=True):
    try:
        return template.render(messages, add_generation_prompt=prompted, fit=fit)
    except Error:
        return None


def is_reproduced(template):
    if template.format.layout is None:
        return False
    copy = Template(write_jinja(template.format.layout), special_tokens=SPECIAL_TOKENS)
    return all(
        rendered(template, *request) in (None, rendered(copy, *request, fit=False))
        for request in plain_grid()
    )


def test_layouts_reproduce_real_templates():
    sources = corpus_texts("jinja/*.jinja")
    templates = {name: Template(source, special_tokens=SPECIAL_TOKENS) for name, source in sources.items()}
    chatting = {
        name: template for name, template in templates.items() if rendered(template, chat("UAU"), True)
    }
    missed = [name for name, template in chatting.items() if not is_reproduced(template)]
    assert [name for name in missed if not chatting[name].format.layout_problem] == []
    assert len(missed) <= 0.02 * len(chatting), missed


def test_real_templates_stop_at_their_familys_turn_end():
    for name, source in corpus_texts("jinja/*.jinja").items():
        found = format_of(source)
        if found.family in ("chatml", "llama3", "llama4", "gemma", "gpt-oss", "command-r", "granite"):
            assert set(BUILTINS[found.family].stop) <= set(found.stop), name
