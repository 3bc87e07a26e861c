import pytest

import chatplate
from chatplate.rendering import plain_runner
from tests.support.chats import chat
from tests.support.conversations import REQUESTS
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS, outcome, transformers_render

PARTS = 4
PLAIN_CHATS = [chat(roles, text) for roles in ("U", "SUAU", "UA", "UAUAU") for text in ("{}", " \n<b>{} é\n")]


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


def test_real_templates_give_the_same_prompts_once_they_are_warm(monkeypatch):
    monkeypatch.setattr(plain_runner, "WARM_UP_MESSAGES", 0)
    differences, warmed = [], 0
    for name, source in corpus_texts("jinja/*.jinja").items():
        template = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
        for messages in PLAIN_CHATS:
            for _ in range(2):  # as above
                if len({outcome(chatplate.Error, template.render, messages) for _ in range(3)}) == 1:
                    break
            else:
                differences.append((name, messages))
        warmed += template._shortcut[1].run.__name__ != "_warm_up"
    assert differences == [] and warmed
