import sys
from concurrent.futures import ThreadPoolExecutor

import chatplate
from tests.support.chats import chat
from tests.support.conversations import TIDE
from tests.support.templates import HARBOUR, THINK_AND_CALL


def work(template, number):
    messages = chat("S" + "UA" * (number % 20) + "U", f"{{}} of {number}")
    prompt = template.render(messages, [TIDE] if number % 3 == 0 else None)
    return prompt, template.segments(messages), template.parse("".join(THINK_AND_CALL), prompt)


def test_one_template_serves_many_threads_from_cold_to_warm():
    shared, alone, interval = (
        chatplate.Template(HARBOUR),
        chatplate.Template(HARBOUR),
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(work, [shared] * 600, range(600)))
    finally:
        sys.setswitchinterval(interval)
    assert results == [work(alone, number) for number in range(600)]
