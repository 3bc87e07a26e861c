"""Tools and thinking through our Modelfiles, in a real Ollama."""

import hashlib

import chatplate
from tests.conversion.native import ARGUMENTS, TOOL, native_call
from tests.support.conversations import ASK
from tests.support.corpus import corpus_texts
from tests.support.models import tiny_gguf
from tests.support.reference import SPECIAL_TOKENS, outcome
from tests.support.servers import ServerError


def create(ollama, folder, name, template, script=(), **options):
    """A model that says `script`, with the template's conversion. Gives that conversion."""
    path = folder / f"{hashlib.sha256(repr(script).encode()).hexdigest()[:12]}.gguf"
    if not path.exists():
        tiny_gguf(path, script=script)
    conversion = chatplate.convert(template, "ollama", base=str(path), **options)
    (folder / "Modelfile").write_bytes(conversion.text.encode())
    ollama.create(name, folder / "Modelfile")
    return conversion


def calls_of(answer):
    return [
        (call["function"]["name"], call["function"]["arguments"])
        for call in answer["message"].get("tool_calls", [])
    ]


def test_most_real_templates_get_their_own_call_back_as_a_call(ollama, tmp_path):
    sources = corpus_texts("jinja/*.jinja")
    replies = {name: found[1] for name, source in sources.items() if (found := native_call(source))}
    missed, wrong = {}, {}
    for name in sorted(replies, key=replies.get):  # so that each scripted model is loaded once
        template = chatplate.Template(sources[name], special_tokens=SPECIAL_TOKENS)
        conversion = outcome(chatplate.Error, create, ollama, tmp_path, "calling", template, [replies[name]])
        tools = conversion and {one.area: one for one in conversion.proof}.get("tools")
        if not tools or tools.status == "not expressible":
            missed[name] = tools and tools.detail
            continue
        answer = outcome(ServerError, ollama.chat, "calling", [ASK], tools=[TOOL])
        if not answer or calls_of(answer) != [("tide", ARGUMENTS)]:
            wrong[name] = replies[name], answer and answer["message"]
    print(len(replies), len(missed), len(wrong), *missed.items(), *wrong.items(), sep="\n")
    assert len(missed) + len(wrong) <= 0.2 * len(replies)
