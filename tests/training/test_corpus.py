"""Masks and rollouts on real templates, each with a small tokenizer that has its markers."""

import re
from difflib import SequenceMatcher
from itertools import pairwise

import pytest
from transformers import AutoTokenizer

import chatplate
from tests.support.conversations import assistant, call, user
from tests.support.corpus import corpus_texts
from tests.support.masks import CONVERSATIONS, shown, trained
from tests.support.quirks import model_folder
from tests.support.reference import SPECIAL_TOKENS, outcome, transformers_render

_MARKER = re.compile(r"<[|｜][^<>\s'\"{}]+[|｜]?>|<\w+\|>|</?[\w:#]+>|\[/?[A-Z_|a-z]{4,}\]|\[e~\[|\]~b\]")
_PIECE = re.compile(r"<[^<>]+>|\w+|.", re.DOTALL)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The templates that chat."""
    found = {}
    for name, source in corpus_texts("jinja/*.jinja").items():
        bare = outcome(chatplate.Error, chatplate.Template, source, special_tokens=SPECIAL_TOKENS)
        if bare and any(outcome(chatplate.Error, bare.render, *chat) for chat in CONVERSATIONS.values()):
            stops = [stop for stop in bare.stop if _MARKER.fullmatch(stop)]
            special = ["<s>", "</s>", *stops, *(m for m in _MARKER.findall(source) if m[:2] in ("<|", "<｜"))]
            folder = tmp_path_factory.mktemp("model")
            found[name.removesuffix(".jinja")] = chatplate.load(
                model_folder(folder, source, special, _MARKER.findall(source), ["</s>"])
            )
    return found


def faults_of(template, messages, sequences, takes_reasoning):
    turns = [text for ids, mask in sequences for text in trained(template, ids, mask)]
    if others := re.findall(r"their\w+|1\.875", " ".join(turns)):
        yield f"trains {others}"
    for word in re.findall(r"my[a-z]+|4321", str(messages)):
        if " ".join(turns).count(word) != 1 and (takes_reasoning or word not in ("myidea", "mydoubt")):
            yield f"does not train {word} once"
    for message in messages:
        for made in message.get("tool_calls", ()):
            if not any(made["function"]["name"] in turn for turn in turns):
                yield "does not train the name of a function"
    for turn in turns:
        # Text that fitting had to part from its call has no stop after it.
        stops = turn.endswith((*template.stop, "</s>"))
        if len(turn) > 450:
            yield f"trains the template's words in {turn!r}"
        if stops == ("myaside" in turn and "myport" not in turn and "myfirst" not in turn):
            yield f"{turn!r} ends wrongly"


def remainders(template, messages, tools):
    """For each turn, what transformers' text adds to its prompt, or None if it does not start with it."""
    source = template.script.source
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            if "reasoning_content" in message:
                messages = [{"thinking": m["reasoning_content"], **m} if len(m) == 3 else m for m in messages]
            asked, done = (
                outcome(
                    Exception, transformers_render, source, chat, tools=tools, add_generation_prompt=prompted
                )
                for chat, prompted in ((messages[:index], True), (messages[: index + 1], False))
            )
            is_whole = done and message.get("reasoning_content", "") in done
            yield done[len(asked) :] if asked and is_whole and done.startswith(asked) else None


def is_remainder(turn, remainder, stops):
    """Up to and with the stop token, which is added where the template has none."""
    if remainder.startswith(turn):
        return "my" not in remainder[len(turn) :]
    said = next(turn.removesuffix(stop) for stop in stops if turn.endswith(stop)).rstrip()
    return remainder.startswith(said) and "my" not in remainder[len(said) :]


def test_masks_follow_the_rule_on_every_template_that_chats(models):
    faults, compared, tried = {}, 0, 0
    for name, template in models.items():
        for kind, (messages, tools) in CONVERSATIONS.items():
            if not outcome(chatplate.Error, template.render, messages, tools):
                continue
            tried += 1
            samples = template.samples(messages, tools)
            pairs = [(sample.ids, sample.mask) for sample in samples]
            lost = any(change.rule == "reasoning-dropped" for sample in samples for change in sample.changes)
            found = list(faults_of(template, messages, pairs, not lost))
            if lost and template.format.reasoning:
                found.append("leaves out reasoning")
            try:
                whole = template.encode_with_mask(messages, tools)
                found += [
                    f"in one sequence: {fault}" for fault in faults_of(template, messages, [whole], True)
                ]
            except chatplate.MessageError as error:
                is_aside = kind == "text beside a call" and "<|channel|>analysis" in samples[0].text
                assert (kind == "reasoning" or is_aside) and "samples" in str(error), name
            if not found and all(
                c.rule == "reasoning-dropped" for c in template.prepare(messages, tools).changes
            ):
                turns = [sample.text[one.start : one.end] for sample in samples for one in sample.trained]
                for turn, remainder in zip(turns, remainders(template, messages, tools), strict=True):
                    compared += remainder is not None
                    if remainder is not None and not is_remainder(turn, remainder, template.stop):
                        found.append(f"trains {turn!r} of {remainder!r}")
            if found:
                faults[name, kind] = found, [shown(template, *pair)[-330:] for pair in pairs]
    assert not faults
    assert len(models) > 390 and tried > 2300 and compared > 1500


# Beyond the line break after a stop token: what TRL trains and the model never samples, as it is in the
# prompt or follows the stop; and, after a minus, what the model samples and TRL leaves out.
TRL_DIFFERENCES = {
    "deepseekv3": {"<｜Assistant｜>"},
    "diffusion_gemma": {"-<|tool_response>", "-<|turn>model"},
    "gptoss": {"<|start|>assistant", "<|end|>", "-<|return|>"},
    "nemotron_3_nano": {"<think>"},
    "nemotron_3_super": {"<think>"},
    "nemotron_3_ultra": {"<think>"},
    "phi3": {"</s>"},
    "phi3_5": {"</s>"},
    "qwen3_5_nothink": {"<think>\n\n</think>"},
    "qwen3_5_think": {"<think>"},
    "qwen3_6": {"<think>"},
}


def difference(ours, theirs):
    matcher = SequenceMatcher(
        None, mine := _PIECE.findall(ours), other := _PIECE.findall(theirs), autojunk=False
    )
    for kind, a, b, c, d in matcher.get_opcodes():
        if kind != "equal":
            yield from {"-" + "".join(mine[a:b]).strip(), "".join(other[c:d]).strip()} - {"-", ""}


def test_the_masks_of_trls_training_templates_agree(models):
    differences = {}
    for name, template in models.items():
        if not (name.startswith("trl__") and name.endswith("_training")):
            continue
        tokenizer = AutoTokenizer.from_pretrained(template.model.path)
        for kind in ("plain", "tool", "parallel"):
            messages, tools = CONVERSATIONS[kind]
            if (
                not outcome(chatplate.Error, template.render, messages, tools)
                or template.prepare(messages, tools).changes
            ):
                continue
            theirs = tokenizer.apply_chat_template(messages, tools, return_assistant_tokens_mask=True)
            ids, mask = template.encode_with_mask(messages, tools)
            pairs = zip(
                trained(template, ids, mask),
                trained(template, theirs["input_ids"], theirs["assistant_masks"]),
                strict=True,
            )
            for ours, other in pairs:
                differences.setdefault(name[5:-9], set()).update(difference(ours, other))
    assert len(differences) >= 22
    assert {name: found for name, found in differences.items() if found} == TRL_DIFFERENCES


def test_extend_gives_what_encode_gives_wherever_history_is_kept(models):
    equal, kept, refused, faults = 0, 0, [], []
    for name, template in models.items():
        for kind in ("plain", "tool", "parallel"):
            messages, tools = CONVERSATIONS[kind]
            if not outcome(chatplate.Error, template.render, messages, tools):
                continue
            turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
            for index, following in pairwise(turns):
                prompt = template.encode(messages[:index], tools)
                sample = template.samples(messages[: index + 1], tools, train="last")[-1]
                reply = [
                    token for token, is_trained in zip(sample.ids, sample.mask, strict=True) if is_trained
                ]
                ids = outcome(
                    chatplate.MessageError,
                    template.extend,
                    prompt,
                    reply,
                    messages[index + 1 : following],
                    tools,
                )
                whole = template.encode(messages[:following], tools)
                if ids is None:
                    refused.append((name, kind))
                elif whole[: len(prompt + reply)] == prompt + reply:
                    equal += 1
                    faults += [(name, kind)] * (ids != whole)
                else:
                    kept += 1
                    added = template.variant().encoder.tokenizer.decode(ids[len(prompt + reply) :])
                    texts = [message["content"] for message in messages[index + 1 : following]]
                    if (
                        ids[: len(prompt + reply)] != prompt + reply
                        or re.findall(r"their[a-z]+|zq", added) != texts
                    ):
                        faults.append((name, kind))
    assert not faults
    assert equal > 950 and kept > 450
    # Only where a turn holds one call, so that the model could not have sampled two.
    assert all(kind == "parallel" and not models[name].format.tools.parallel for name, kind in refused)


@pytest.mark.parametrize(
    ("name", "answer", "ending"),
    [
        (
            "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
            assistant("<think>\nR\n</think>\n\nA"),
            "<｜Assistant｜><think>\n⟦R\n</think>\n\nA<｜end▁of▁sentence｜>⟧",
        ),
        (
            "ibm-granite-granite-3.3-2B-Instruct",
            assistant("A", reasoning_content="R"),
            "<|end_of_role|>⟦<think>R</think><response>A</response><|end_of_text|>⟧\n",
        ),
        ("GLM-4.6", assistant("A"), "<|assistant|>⟦\n<think></think>\nA<|user|>⟧"),
        ("GLM-4.7-Flash", assistant("A"), "<|assistant|></think>⟦A<|user|>⟧"),
        (
            "mistralai-Mistral-Nemo-Instruct-2407",
            assistant("A", tool_calls=[call({})]),
            '[/INST]⟦A[TOOL_CALLS][{"name": "tide", "arguments": {}, "id": "a1b2c3d4e"}]</s>⟧',
        ),
    ],
)
def test_a_turn_is_trained_as_its_model_writes_it(models, name, answer, ending):
    template = models[f"llamacpp__{name}"]
    [sample] = template.samples([user("Q"), answer])
    assert shown(template, sample.ids, sample.mask).endswith(ending)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        (
            "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
            "R\n</think>\n\nA<｜tool▁calls▁begin｜>",
            "B<｜end▁of▁sentence｜>",
        ),
        ("google-gemma-4-31B-it", "<|channel>thought\nR\n<channel|><|tool_call>", "B<turn|>"),
        ("mistralai-Mistral-Nemo-Instruct-2407", "A[TOOL_CALLS]", "B</s>"),
    ],
)
def test_a_turn_with_reasoning_text_and_a_call_and_the_answer_after_it(models, name, first, second):
    template, (messages, tools) = models[f"llamacpp__{name}"], CONVERSATIONS["data"]
    chat = [
        messages[0],
        messages[1] | {"content": "A", "reasoning_content": "R"},
        messages[2],
        assistant("B"),
    ]
    one, other = template.samples(chat, tools)
    assert trained(template, one.ids, one.mask)[0].startswith(first)
    assert other.text.startswith(template.render(chat[:3], tools))
    assert trained(template, other.ids, other.mask) == [second]
