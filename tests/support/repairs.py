"""Chats that real templates damage, and how to tell from a prompt alone that one came through whole.

None of these is among the chats from which `fix` chooses its repairs.
"""

import json
import re
import time
import urllib.request
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import chatplate
from tests.support import servers
from tests.support.conversations import TIDE, assistant, call, parts, result, system, user
from tests.support.quirks import model_folder
from tests.support.reference import SPECIAL_TOKENS, outcome, transformers_render

TOKENS = SPECIAL_TOKENS
TINY_TOKENS = {"bos_token": "<s>", "eos_token": "<|im_end|>"}
SMOLLM2_TOKENS = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "unk_token": "<|endoftext|>"}

S, U, A, U2 = system("Be terse"), user("Tide in town"), assistant("Rising fast"), user("And tomorrow")
RESULT = result("1.8 m")


class Shape(NamedTuple):
    messages: list
    texts: tuple  # all are in a whole prompt
    tools: list | None = None
    is_continued: bool = False


def _calling(arguments, *texts, content="", call_id="a1b2c3d4e"):
    turn = assistant(content, tool_calls=[call(arguments, call_id=call_id)])
    return Shape([U, turn, result("1.8 m", call_id)], ("Tide in town", "1.8 m", *texts), [TIDE])


def _said(*messages):
    contents = [message["content"] for message in messages]
    texts = [t for c in contents for t in ([c] if isinstance(c, str) else [part["text"] for part in c])]
    return Shape(list(messages), tuple(texts))


_OSLO = {"port": "Oslo"}
_TWO = parts("First half", "Second half")
PLAIN = _said(U, A, U2)
CALLING = _calling(_OSLO, "Oslo")
SHAPES = {
    "system": _said(S, U),
    "two users": _said(U, U2),
    "late system": _said(S, U, A, system("Now in French"), U2),
    "greeting first": _said(A, U),
    "developer": _said({**S, "role": "developer"}, U),
    "system parts": _said(system(_TWO), U),
    "user parts": _said(user(_TWO)),
    "assistant parts": _said(U, assistant(_TWO), U2),
    "result parts": Shape([*CALLING.messages[:2], result(_TWO)], ("First half", "Second half"), [TIDE]),
    "string content": PLAIN,
    "image": Shape([user([{"type": "image"}, *parts("What is it")])], ("What is it",)),
    "object arguments": CALLING,
    "string arguments": _calling('{"port": "Oslo"}', "Oslo"),
    "empty arguments": _calling(""),
    "null arguments": _calling("null"),
    "cut arguments": _calling('{"port": "Osl', "Osl"),
    "null content": _calling(_OSLO, "Oslo", content=None),
    "long call id": _calling(_OSLO, "Oslo", call_id="call_0123456789abcdef"),
    "tools": Shape([U], ("Tide in town", "tide", "Marée < 2 m & ", "潮"), [TIDE]),
    "reasoning": Shape([U, {**A, "reasoning": "Hmm"}, U2], PLAIN.texts),
    "continued": Shape([U, assistant("One, two, ")], ("Tide in town", "One, two,"), is_continued=True),
}
_DAMAGE = re.compile(
    r"""None|\{'(?:type|port|text)'|\\"port\\": \\"Oslo\\"|"arguments": (?:""|"?null"?)?\}"""
)


def in_transformers(source, shape, **options):
    """None if the template raises."""
    ending = {"continue_final_message" if shape.is_continued else "add_generation_prompt": True}
    return outcome(
        Exception, transformers_render, source, shape.messages, tools=shape.tools, **ending, **options
    )


def is_whole(source, name):
    shape = SHAPES[name]
    prompt = in_transformers(source, shape)
    if name == "image" and (
        prompt is None or prompt == in_transformers(source, _said(user(parts("What is it"))))
    ):
        return prompt is None  # an error is right, and silence is not
    usual = in_transformers(source, Shape([U], (), shape.tools)) or ""
    return (
        prompt is not None
        and all(text in prompt for text in shape.texts)
        and len(_DAMAGE.findall(prompt)) <= len(_DAMAGE.findall(usual))
    )


def changed_prompts(template, fixed):
    """The shapes that needed no fitting, and whose prompt is not what it was."""
    changed = []
    for name, shape in SHAPES.items():
        before = in_transformers(template.script.source, shape)
        if before is not None and before != in_transformers(fixed, shape):
            options = {"tools": shape.tools, "continue_final_message": shape.is_continued}
            changed += [name] * (
                before == outcome(chatplate.Error, template.render, shape.messages, **options)
            )
    return changed


_SECOND = assistant("Falling at noon")
TRAINED = [
    Shape([S, U, A, U2, _SECOND], ()),
    Shape([U, A, U2, _SECOND, user("Thanks"), assistant("Welcome")], ()),
    Shape([*CALLING.messages, A, U2, _SECOND], (), [TIDE]),
]


def folder_for(source, folder):
    """A model in which each marker of the template is a token."""
    markers = re.findall(r"<[|｜][\w▁]+[|｜]>|\[/?[A-Z_]+\]|<\w+_of_turn>", source)
    return model_folder(folder, source, ["<s>", "</s>", *markers], [], ["</s>"])


def marked_ids(folder, source, shape):
    """transformers' own ids and mask."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **TOKENS)
    encoded = tokenizer.apply_chat_template(
        shape.messages, shape.tools, chat_template=source, return_dict=True, return_assistant_tokens_mask=True
    )
    return encoded["input_ids"], encoded["assistant_masks"]


def compare_masks(folder):
    """With `--training`. "no stop": equal, but for stop tokens that only `encode_with_mask` puts in."""
    template = chatplate.load(folder)
    fixed, verdicts = None, []
    for shape in TRAINED:
        samples = outcome(chatplate.Error, template.samples, shape.messages, shape.tools)
        if samples and len(samples) == 1:  # several, if it rewrites history
            fixed = fixed or chatplate.fix(template, training=True).text
            theirs = outcome(Exception, marked_ids, folder, fixed, shape)
            prompt = template.prompt(shape.messages, shape.tools)
            is_equal = theirs == template.encode_with_mask(shape.messages, shape.tools)
            verdicts.append(
                "equal" if is_equal else "no stop" if theirs == (prompt.ids, prompt.mask) else "different"
            )
    return next((one for one in ("different", "no stop", "equal") if one in verdicts), "no history")


# Those that an OpenAI client can send, and that an engine does not turn down itself.
SENT = {
    name: shape
    for name, shape in SHAPES.items()
    if name not in ("image", "continued", "reasoning")
    and (name == "string arguments" or "arguments" not in name)
}


def _body(shape):
    def sent(one):
        arguments = one["function"]["arguments"]
        return call(arguments if isinstance(arguments, str) else json.dumps(arguments), call_id=one["id"])

    messages = [
        {**m, "tool_calls": list(map(sent, m["tool_calls"]))} if "tool_calls" in m else m
        for m in shape.messages
    ]
    return {"messages": messages, **({"tools": shape.tools} if shape.tools else {})}


class Reading(NamedTuple):
    """What an engine makes of a template."""

    prompts: dict  # by shape; None where it fails
    detected: frozenset = frozenset()


def in_llama_server(model, source):
    """None if it does not start. `model` is a GGUF, beside which the template is written."""
    (path := model.with_suffix(".jinja")).write_text(source, encoding="utf-8")
    try:
        with servers.llama_server(model, "--chat-template-file", path, "--no-warmup") as url:
            with urllib.request.urlopen(f"{url}/props") as response:
                detected = {name for name, on in json.load(response)["chat_template_caps"].items() if on}
            answers = {
                name: outcome(servers.ServerError, servers.post, f"{url}/apply-template", _body(shape))
                for name, shape in SENT.items()
            }
    except servers.ServerError:
        return None
    return Reading(
        {name: answer and answer["prompt"] for name, answer in answers.items()}, frozenset(detected)
    )


@contextmanager
def vllm_renderer(folder):
    """Yields a function that gives a template's Reading."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    url = f"http://127.0.0.1:{(port := servers.free_port())}"
    command = [servers.program("vllm"), "launch", "render", folder, "--host", "127.0.0.1", "--port", port]

    def prompt(source, shape):
        body = {**_body(shape), "chat_template": source}
        answer = outcome(servers.ServerError, servers.post, f"{url}/tokenize", body)
        return answer and tokenizer.decode(answer["tokens"], skip_special_tokens=False)

    with servers.running(
        [*command, "--trust-request-chat-template"],
        lambda: servers.answers(f"{url}/health") or time.sleep(0.5),
        timeout=600,
    ):
        yield lambda source: Reading({name: prompt(source, shape) for name, shape in SENT.items()})


def engine_differences(source, fixed, before, after, tokens):
    """The shapes for which an engine's prompt from the fixed template is not transformers'.

    None for a template whose plain chat differs there unfixed. A shape is left out if it differs unfixed
    where transformers has it whole, and with it the others that have parts, or tools.
    """

    def differs_unfixed(name):
        ours = in_transformers(source, SHAPES[name], special_tokens=tokens)
        return before.prompts[name] != ours

    if not before or not before.prompts["string content"] or differs_unfixed("string content"):
        return None
    no_parts = any(is_whole(source, name) and differs_unfixed(name) for name in SENT if "parts" in name)
    no_tools = any(is_whole(source, name) and differs_unfixed(name) for name in ("tools", "null content"))
    return [
        name
        for name, shape in SENT.items()
        if not (shape.tools and no_tools) and not ("parts" in name and no_parts)
        if not (is_whole(source, name) and differs_unfixed(name))
        if not after or after.prompts[name] != in_transformers(fixed, shape, special_tokens=tokens)
    ]


def random_chat(random):
    """Messages and tools. Any order of roles, but each call is followed by its result."""
    numbers = count()

    def text():
        return f"Text {next(numbers)} here"

    def content():
        return parts(text(), text()) if random.random() < 0.12 else text()

    def calls():
        ids = [
            random.choice(["id{:07}", "call_0123456{:04}"]).format(next(numbers))
            for _ in range(random.choice([1, 1, 2, 3]))
        ]
        made = [call(random.choice([dict, json.dumps])({"port": text()}), call_id=one) for one in ids]
        turn = assistant(random.choice(["", "", None, text()]), tool_calls=made)
        return [turn, *(result({"m": text()} if random.random() < 0.12 else content(), one) for one in ids)]

    has_tools = random.random() < 0.4
    messages = [
        {"role": random.choice(["system", "system", "developer"]), "content": content()}
    ] * random.randint(0, 1)
    for _ in range(random.randint(1, 4)):
        messages += [system(text())] * (random.random() < 0.1)
        messages += [user(content()) for _ in range(random.choice([1] * 8 + [0, 2]))]
        messages += calls() if has_tools and random.random() < 0.5 else []
        messages += [assistant(content()) for _ in range(random.choice([1] * 8 + [0, 2]))]
    return [*messages, *([user(text())] if random.random() < 0.7 or not messages else [])], [
        TIDE
    ] if has_tools else None
