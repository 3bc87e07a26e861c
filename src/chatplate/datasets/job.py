"""What `render` makes of one request, or of one row: records, under the names that TRL's trainers read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from chatplate.conversation import Message, Request
from chatplate.conversation.decoders import decode
from chatplate.datasets.layouts import Example, example_of, request_of
from chatplate.errors import MessageError
from chatplate.fitting import Change
from chatplate.probing.markers import agreement
from chatplate.prompt import Prompt
from chatplate.template import Template
lazy from chatplate.tokens.tokenizer import PromptTokenizer

type Record = dict[str, Any]
IGNORED = -100  # the label that PyTorch's loss passes over


class Result(NamedTuple):
    records: list[Record]  # none if there is nothing to train
    changes: list[Change]
    layout: str = "messages"


@dataclass(frozen=True)
class Job:
    """An option that is set here overrules the request's own."""

    template: Template
    output: Literal["text", "ids", "mask"] = "text"
    tools: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    fit: bool = True
    trusted: bool = False
    train: Literal["all", "last"] = "all"
    # These are for data sets.
    columns: Mapping[str, str] = field(default_factory=dict)  # the name that a layout reads: the row's own
    keep: tuple[str, ...] = ()
    max_length: int | None = None
    too_long: Literal["drop", "cut"] = "drop"

    def tokenizer(self) -> PromptTokenizer:
        return self.template.variant().encoder.tokenizer

    def prompt(self, body: Any, more: Sequence[Message] = ()) -> Prompt:
        """`more` messages follow the body's own."""
        return self.template.prompt(self._adjusted(request_of(body), more))

    def run(self, row: Any, more: Sequence[Message] = ()) -> Result:
        if self.columns and isinstance(row, dict):
            row = row | {name: row.get(column) for name, column in self.columns.items()}
        example = example_of(row)
        records: list[Record]
        if example.completions and (self.output == "text" or "chosen" in example.completions):
            records, prompts = self._split(example)
        elif self.output == "mask":
            prompts = self._samples(example, "completion", more)
            # In KTO's data, a false label marks a completion that the model should not write.
            is_bad = example.completions and example.body.get("label") is False
            records = [] if is_bad else [_masked(prompt) for prompt in prompts]
        else:
            prompts = [self.template.prompt(self._request(example, "completion"))]
            name = "text" if example.completions is None else "prompt"
            records = [{name: prompts[0].text} if self.output == "text" else {"input_ids": prompts[0].ids}]
        return Result(records, [change for prompt in prompts for change in prompt.changes], example.layout)

    def _adjusted(self, request: Request, more: Sequence[Message] = ()) -> Request:
        request.tools = self.tools or request.tools
        request.fit, request.trusted = self.fit, self.trusted
        if self.variables:
            request.variables = {**(request.variables or {}), **self.variables}
        if more or self.add_generation_prompt is not None or self.continue_final_message:
            request.messages = [*request.messages, *more]
            request.add_generation_prompt = self.add_generation_prompt
            request.continue_final_message = self.continue_final_message
        return request

    def _request(self, example: Example, completion: str, more: Sequence[Message] = ()) -> Request:
        body = example.body
        if example.completions:
            # An earlier answer in the prompt is context, and nothing to train on.
            prompt = [
                {**message, "train": False} if _is_answer(message) else message
                for message in body["messages"]
            ]
            body = {**body, "messages": prompt + example.completions[completion]}
        return self._adjusted(decode(body, "training"), more)

    def _samples(self, example: Example, completion: str, more: Sequence[Message] = ()) -> list[Prompt]:
        request = self._request(example, completion, more)
        request.add_generation_prompt = False
        return self.template.samples(request, train=self.train)

    def _split(self, example: Example) -> tuple[list[Record], list[Prompt]]:
        """The prompt, and each completion from where the model takes over to the token that stops it."""
        samples: dict[str, Prompt] = {}
        for name in example.completions or ():
            if not (some := self._samples(example, name)):
                return [], []
            if len(some) > 1:
                raise MessageError(
                    f'the template rewrites earlier turns within "{name}", so it is not one text: '
                    "pass --train last"
                )
            samples[name] = some[0]
        wholes: dict[str, Any] = {}
        starts = []
        for name, sample in samples.items():
            trained = sample.trained if self.output == "text" else list(runs(sample.mask))
            wholes[name] = (sample.text if self.output == "text" else sample.ids)[: trained[-1][1]]
            starts.append(trained[0][0])
        heads = [whole[: min(starts)] for whole in wholes.values()]
        prompt = heads[0][: agreement(heads[0], heads[-1])]
        suffix = "" if self.output == "text" else "_ids"
        record = {f"{name}{suffix}": whole[len(prompt) :] for name, whole in wholes.items()}
        return [{f"prompt{suffix}": prompt, **record}], list(samples.values())


def _is_answer(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "assistant"


def _masked(prompt: Prompt) -> Record:
    ids, mask = prompt.ids, prompt.mask
    labels = [IGNORED] * len(ids)
    for start, end in runs(mask):
        labels[start:end] = ids[start:end]
    return {"input_ids": ids, "assistant_masks": mask, "labels": labels}


def runs(mask: list[int]) -> Iterator[tuple[int, int]]:
    """Where each run of ones starts and ends."""
    flags, end = bytes(mask) + b"\0", 0
    while (start := flags.find(1, end)) >= 0:
        yield start, (end := flags.find(0, start))


def measure(record: Record) -> tuple[int, int, int]:
    """The length of a record's longest sequence, its tokens in all, and how many of those are trained."""
    if "prompt_ids" in record:
        prompt, chosen, rejected = map(len, record.values())
        return prompt + max(chosen, rejected), 2 * prompt + chosen + rejected, chosen + rejected
    length = len(record["input_ids"])
    return length, length, sum(record.get("assistant_masks", ()))


def cut(record: Record, length: int) -> Record:
    """The record with the start of each sequence."""
    if "prompt_ids" not in record:
        return {name: ids[:length] for name, ids in record.items()}
    room = max(length - len(record["prompt_ids"]), 0)
    return {name: ids[: length if name == "prompt_ids" else room] for name, ids in record.items()}
