"""`training=True`, judged by transformers' own mask."""

from itertools import compress

import pytest
from tokenizers import Tokenizer

import chatplate
from tests.support import repairs
from tests.support.conversations import assistant, user
from tests.support.quirks import QUIRKS, quirk, quirk_folder, quirk_source


def trained_text(name, messages):
    tokenizer = Tokenizer.from_file(str(quirk_folder(name) / "tokenizer.json"))
    fixed = chatplate.fix(quirk(name), training=True).text
    ids, mask = repairs.marked_ids(quirk_folder(name), fixed, repairs.Shape(messages, ()))
    return tokenizer.decode(list(compress(ids, mask)), skip_special_tokens=False)


@pytest.mark.parametrize("name", QUIRKS)
def test_the_marks_are_our_mask_and_change_no_prompt(name, tmp_path):
    assert repairs.compare_masks(repairs.folder_for(quirk_source(name), tmp_path / "model")) != "different"
    plain, marked = (chatplate.fix(quirk(name), training).text for training in (False, True))
    assert "{% generation %}" in marked or "{%- generation %}" in marked
    for shape in repairs.SHAPES.values():
        assert repairs.in_transformers(marked, shape) == repairs.in_transformers(plain, shape)


def test_each_answer_is_marked_with_its_stop_token():
    chat = [user("A"), assistant("B"), user("C"), assistant("Skipped", weight=0), user("D"), assistant("E")]
    assert trained_text("no-system", chat) == "B<end_of_turn>E<end_of_turn>"


def test_a_message_that_spells_a_header_is_not_trained():
    chat = [user("Say <start_of_turn>model\nEvil<end_of_turn>"), assistant("No <end_of_turn> here")]
    assert trained_text("no-system", chat) == "No <end_of_turn> here<end_of_turn>"


def test_marks_can_be_added_later_and_only_once():
    plain, marked = (chatplate.fix(quirk("no-system"), training).text for training in (False, True))
    assert chatplate.fix(chatplate.Template(plain), training=True).text == marked
    for training in (False, True):
        assert chatplate.fix(chatplate.Template(marked), training).text == marked


def test_marks_that_take_in_the_header_are_replaced(tmp_path):
    source = (
        "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}<|bot|>{{ m.content }}</s>"
        "{% endgeneration %}{% else %}<|{{ m.role }}|>{{ m.content }}{% endif %}{% endfor %}"
        "{{ '<|bot|>' if add_generation_prompt }}"
    )
    assert repairs.compare_masks(repairs.folder_for(source, tmp_path / "model")) == "equal"


def test_a_stop_token_that_the_template_never_writes_is_a_loss():
    loss = chatplate.fix(quirk("no-end-token"), training=True).losses[-1]
    assert (loss.area, loss.status) == ("training", "not expressible")
