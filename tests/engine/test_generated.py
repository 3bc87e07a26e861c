"""Random templates give what transformers' own Jinja environment gives, or fail where it fails."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import Writer, difference


@settings(max_examples=600)
@given(st.randoms(use_true_random=True))
def test_generated_templates_equal_transformers(chance):
    source = Writer(chance.choice).template()
    assert difference(source) is None, source


def test_a_block_that_writes_only_empty_text_compiles():
    source = "{% for m in messages %}{% for _ in [] %}{% else %}{{ nothing }}{% endfor %}{% endfor %}"
    assert difference(source) is None
