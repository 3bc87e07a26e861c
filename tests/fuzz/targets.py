"""Each takes any bytes. Anything but the right result or a `chatplate.Error` is a fault."""

import copy
import json
import re
import struct
import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import yaml

import chatplate
from chatplate import dialects
from chatplate.dialects.recognition import MARKER
from chatplate.replies.deltas import message_from
from tests.support.conversations import TIDE, call
from tests.support.programs import Writer, difference
from tests.support.templates import CALL_STYLES, HARBOUR

CALL = call({"port": "Oslo"})
CHAT = [{"role": role, "content": f"{role} says"} for role in ("system", "user", "assistant", "user")]
TOOL_CHAT = [CHAT[1], {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": "1.8 m"}]

GO_WORDS = [
    *("{{", "}}", "{{- ", " -}}", "{{ end }}", "{{ else }}", "{{ range .Messages }}", "{{ .Content }}"),
    *("{{ if ", "{{ else if ", "{{ with ", "{{ range $i, $m := ", '{{ define "t" }}', '{{ template "t" '),
    *("{{ break }}", "{{ continue }}", "{{/*", "*/}}", "{{ .Prompt }}", "{{ .Response }}", "{{ $x := "),
    *(
        f" {word} "
        for word in "and or not eq ne lt ge len index slice print printf println json html js".split()
    ),
    *(
        f" {word} "
        for word in "urlquery call nil true $ $x $i $m . | := = 0 -1 1.5 0x1F 1e400 'a' 2i".split()
    ),
    *(f" .{word}" for word in "Messages Tools System Role Content ToolCalls Function Think".split()),
    *(
        ".Name",
        ".Arguments",
        ".Parameters",
        ".Properties",
        ' "%v" ',
        ' "%5.2q" ',
        ' "%[2]*d" ',
        ' "\\u00e9" ',
        "é",
    ),
]
MODELFILE_WORDS = [
    *(
        f"\n{word} "
        for word in "FROM TEMPLATE SYSTEM PARAMETER MESSAGE LICENSE ADAPTER RENDERER template #".split()
    ),
    *(
        '"""',
        "stop ",
        "num_ctx ",
        "user ",
        "assistant ",
        "\r\n",
        "\ufeff",
        "{{ .Prompt }}",
        "{{ .System }}",
        "é",
        "9" * 5000,
    ),
]
STRING_WORDS = [
    "{prompt}",
    "{system_message}",
    "{system}",
    "{ Instruction }",
    "{{",
    "}}",
    "{%",
    "\\n",
    "<s>",
    "é",
]
ODD_VALUES = [None, True, -1, 1.5, 10**30, "", "text", [], {}, [{}], ["a"], [None], [[]], {1: 2}, {"a": None}]
ECHO = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
SPEC = {
    "url": "ollama://m",
    "engine": "VLLM",
    "contextLength": 9,
    "stop": ["a"],
    "env": {"A": "b"},
    "maxReplicas": 1,
}
CONFIGS = [
    {
        "kind": "Model",
        "metadata": {"name": "m"},
        "spec": {**SPEC, "chatTemplate": ECHO, "specialTokens": {"bos_token": "<s>"}},
    },
    {
        "kind": "Model",
        "metadata": {"name": "m"},
        "spec": {**SPEC, "files": [{"path": "/t", "content": ECHO}], "args": ["--chat-template", "/t"]},
    },
    {
        "name": "m",
        "roles": {"user": "U"},
        "stopwords": ["a"],
        "context_size": 9,
        "template": {
            "chat": "{{.Input}}",
            "chat_message": "{{.Role}}{{.Content}}",
            "join_chat_messages_by_character": "",
        },
    },
    {"id": "m", "settings": {"prompt_template": "U: {prompt}", "ctx_len": 9}, "parameters": {"stop": ["a"]}},
    {
        "chat_template": [{"name": "default", "template": ECHO}],
        "bos_token": {"content": "<s>"},
        "add_bos_token": True,
        "model_max_length": 9,
        "added_tokens_decoder": {"1": {"content": "</s>", "special": True}},
    },
]
JINJA_WORDS = [
    *(
        "{{ ",
        " }}",
        "{% ",
        " %}",
        "{%- ",
        "{% for m in messages %}",
        "{% endfor %}",
        "{% endif %}",
        "{% else %}",
    ),
    *(
        "{{ m.content }}",
        "{{ m.role }}",
        "{{ m | tojson }}",
        "{{ tools | tojson }}",
        "{{ m.content | trim }}",
    ),
    *(
        "{% if m.role == 'user' %}",
        "{% if m.role == 'system' %}",
        "{% if loop.first %}",
        "{% if loop.last %}",
    ),
    *("{% if add_generation_prompt %}", "{% if m.tool_calls %}", "{{ m.tool_calls[0].function | tojson }}"),
    *("{{ m.reasoning_content }}", "{{ raise_exception('no') }}", "{{ bos_token }}", "{{ eos_token }}"),
    *("<|end|>", "<think>", "</think>", '"""', "{{ '{{' }}", "`", "\r", "é", "\u2028", "{{ '\\ud800' }}"),
]


def spelled(data, words):
    """ASCII stands for itself, and any other byte for one of the words."""
    return "".join(chr(byte) if byte < 128 else words[(byte - 128) % len(words)] for byte in data)


def chooser(data):
    rest = iter(data)
    return lambda options: options[next(rest, 0) % len(options)]


def use(template):
    for messages, tools in ((CHAT, None), (TOOL_CHAT, [TIDE])):
        with suppress(chatplate.Error):
            assert isinstance(template.render(messages, tools, fit=False), str)


def dialect(name, words, data):
    with suppress(chatplate.Error):
        if script := dialects.read(spelled(data, words), name="fuzzed", dialect=name).script:
            use(chatplate.Template(script))


def prompt_string(data):
    with suppress(chatplate.Error):
        script = dialects.read(spelled(data, STRING_WORDS), name="fuzzed", dialect="thebloke").script
        prompt = chatplate.Template(script).render(CHAT[:2])
        assert "user says" in prompt and "system says" in prompt and not MARKER.search(prompt)


def pipeline(data):
    """A template that compiles goes through all that stands on its format."""
    text = "{% for m in messages %}" + spelled(data[1:], JINJA_WORDS) + "{{ m.content }}<|end|>{% endfor %}"
    with suppress(chatplate.Error):
        template = chatplate.Template(text, special_tokens={"bos_token": "<s>", "eos_token": "</s>"})
        chatplate.check(template)
        template.parse("<think>a</think>b", tools=[TIDE])
        assert "".join(segment.text for segment in template.segments(CHAT)) == template.render(CHAT)
        chatplate.convert(template, chooser(data)(["ollama", "localai", "jan", "jan-parts", "thebloke"]))


@cache
def header():
    def string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    values = {
        "general.architecture": b"\x08\0\0\0" + string("llama"),
        "llama.context_length": struct.pack("<II", 4, 2048),
        "tokenizer.ggml.model": b"\x08\0\0\0" + string("gpt2"),
        "tokenizer.ggml.tokens": struct.pack("<IIQ", 9, 8, 3) + b"".join(map(string, ["a", "<s>", "</s>"])),
        "tokenizer.ggml.token_type": struct.pack("<IIQ3i", 9, 5, 3, 1, 3, 3),
        "tokenizer.ggml.bos_token_id": struct.pack("<II", 4, 1),
        "tokenizer.ggml.eos_token_id": struct.pack("<II", 4, 2),
        "tokenizer.ggml.add_bos_token": struct.pack("<I?", 7, True),
        "tokenizer.chat_template": b"\x08\0\0\0" + string("{{ bos_token }}{{ messages }}"),
    }
    pairs = b"".join(string(key) + value for key, value in values.items())
    tensor = string("t") + struct.pack("<IQIQ", 1, 8, 0, 0)
    return b"GGUF" + struct.pack("<IQQ", 3, 1, len(values)) + pairs + tensor + bytes(64)


def gguf(data):
    """The bytes are edits to a sound file: where, and what. One left over cuts it short."""
    file, whole = bytearray(header()), len(data) // 3 * 3
    for place, value in struct.iter_unpack("<HB", data[:whole]):
        file[place % len(file)] = value
    with tempfile.TemporaryDirectory() as folder, suppress(chatplate.Error):
        (path := Path(folder, "m.gguf")).write_bytes(file[: data[-1] * 2] if len(data) == whole + 1 else file)
        use(template := chatplate.load(path))
        template.segments(CHAT)
        chatplate.convert(chatplate.load(path, template="chatml"), "gguf").save(Path(folder, "out.gguf"))
        template.encode(CHAT)


@cache
def styles():
    """Each template, with the words of a reply that it would write."""
    found = []
    for source in (HARBOUR, *CALL_STYLES):
        template = chatplate.Template(source)
        prompt = template.render(TOOL_CHAT[:1], [TIDE])
        reply = template.render(TOOL_CHAT[:2], [TIDE]).removeprefix(prompt)
        assert template.parse(reply, prompt, [TIDE])["tool_calls"]
        words = [
            reply,
            *re.findall(r"<[^>]*>|\w+|\W", reply),
            "<think>",
            "</think>",
            "é",
            "1e999",
            "\\ud800",
            "NaN",
            "[" * 60,
        ]
        found.append((template, prompt, words))
    return found


def reply(data):
    choose = chooser(data)
    (template, prompt, words), size, tools = choose(styles()), choose(range(1, 12)), choose([[TIDE], None])
    text, parser = spelled(data[3:], words), template.parser(prompt, tools)
    deltas = [
        delta for start in range(0, len(text), size) for delta in parser.feed(text[start : start + size])
    ]
    message = template.parse(text, prompt, tools)
    assert message_from(deltas + parser.finish()) == message
    for parsed in message.get("tool_calls", ()):
        with suppress(json.JSONDecodeError):  # a broken call's are invalid on purpose
            assert isinstance(json.loads(parsed["function"]["arguments"]), dict)


def spoiled(sound, choose, values):
    """A copy of JSON data with a few of these values in odd places, under keys that it has somewhere."""
    data, keys = copy.deepcopy(sound), sorted(set(re.findall(r'"(\w+)":', json.dumps(sound))))
    for _ in range(choose([1, 1, 2, 3])):
        places = [data]
        for place in places:
            places += [
                v for v in (place.values() if type(place) is dict else place) if type(v) in (dict, list)
            ]
        place, value = choose(places), copy.deepcopy(choose([*ODD_VALUES, *values]))
        if type(place) is dict:
            place[choose([*place, *place, choose(keys)])] = value
        else:
            place.insert(choose(range(5)), value)
    return data


def messages(data):
    choose, parts = chooser(data), [{"type": "text", "text": "a"}]
    sound = {
        "messages": [CHAT[0], *TOOL_CHAT, {"role": "assistant", "content": parts, "reasoning": "b"}],
        "tools": [TIDE],
    }
    request = spoiled(
        sound, choose, ["user", "<|im_end|>", "{}", '{"a": ', "\ud800", b"a", CALL, [CALL], parts]
    )
    before, template = copy.deepcopy(request), choose(styles())[0]
    given = request["messages"], request["tools"]
    with suppress(chatplate.Error):
        assert "".join(segment.text for segment in template.segments(*given)) == template.render(*given)
    assert request == before


def config(data):
    choose = chooser(data)
    spoilt = spoiled(choose(CONFIGS), choose, ["chatml", "{prompt}", "{{ .Input }}", "OLlama", '"""', "a\nb"])
    text = yaml.safe_dump(spoilt, sort_keys=False) if choose([0, 1]) else json.dumps(spoilt) + "\n"
    with suppress(chatplate.Error):
        use(template := chatplate.load(text))
        chatplate.convert(template, "kubeai" if "spec" in spoilt else "jinja")


def compiler(data):
    source = Writer(chooser(data)).template()
    assert difference(source) is None, source


TARGETS = {
    "go": partial(dialect, "go", GO_WORDS),
    "modelfile": partial(dialect, "ollama", MODELFILE_WORDS),
    **{
        target.__name__: target
        for target in (gguf, prompt_string, config, reply, messages, pipeline, compiler)
    },
}
