import pytest

import chatplate
from tests.support.conversations import REQUESTS
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS, outcome, transformers_render

PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_real_templates_render_and_fail_as_in_transformers(part):
    differences = []
    for name, source in list(corpus_texts("jinja/*.jinja").items())[part::PARTS]:
        template = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
        for title, request in REQUESTS.items():
            request = {"add_generation_prompt": "continue_final_message" not in request, **request}
            for _ in range(2):  # a template that writes the time can see the clock move between the two
                ours = outcome(chatplate.Error, template.render, **request, fit=False)
                if ours == outcome(Exception, transformers_render, source, **request):
                    break
            else:
                differences.append((name, title))
    assert differences == []
