"""Random templates give what transformers' own Jinja environment gives, or fail where it fails."""

import copy
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import _compile_jinja_template

from chatplate import Error
from chatplate.engine import compile_source
from tests.support.programs import CONTEXT, Writer
from tests.support.reference import outcome

ADDRESS = re.compile(r"0x[0-9a-f]{8}", re.IGNORECASE)


def difference(source):
    context = copy.deepcopy(CONTEXT)
    theirs = outcome(Exception, lambda: _compile_jinja_template(source).render(copy.deepcopy(CONTEXT)))
    ours = outcome(Error, lambda: compile_source(source, "generated").run(context))
    assert context == CONTEXT
    return None if ours == theirs or ADDRESS.search(theirs or "") else (ours, theirs)


@settings(max_examples=600)
@given(st.randoms(use_true_random=True))
def test_generated_templates_equal_transformers(chance):
    source = Writer(chance.choice).template()
    assert difference(source) is None, source
