"""The cost of parsing a streamed reply, for each token: prose, and one long argument at three lengths.

Run: python -m benchmarks.replies
"""

import random
import time

import chatplate
from benchmarks.timing import duration, print_table

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "write", "description": "Writes.", "parameters": TEXT}}]
TOKENS = [" the", " tide", " is", " high", " at", " noon", ",", ".", "\n", " <b>", " x", "(", ")", " =", " 1"]
LENGTHS = (1_000, 10_000, 100_000)

_PAIRS = "{% for k, v in f.arguments | items %}"
# How the template writes a call, and a reply's text before and after the long value.
SYNTAXES = {
    "JSON": (
        '<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}</tool_call>',
        '<tool_call>{"name": "write", "arguments": {"text": "',
        '"}}</tool_call>',
    ),
    "tagged": (
        "<function={{ f.name }}>" + _PAIRS + "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function>",
        "<function=write><parameter=text>",
        "</parameter></function>",
    ),
    "Python": (
        "<|call|>{{ f.name }}("
        + _PAIRS
        + "{{ k }}={{ v | tojson }}{{ ', ' * (not loop.last) }}{% endfor %})",
        '<|call|>write(text="',
        '")',
    ),
}


def prompt_for(call: str) -> chatplate.Prompt:
    source = (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    return chatplate.Template(source).prompt([{"role": "user", "content": "Write."}], TOOLS)


def per_token(prompt: chatplate.Prompt, before: str, after: str, length: int) -> str:
    """The best of five replies, no two alike."""
    best = float("inf")
    for seed in range(5):
        chunks = [before, *random.Random(seed).choices(TOKENS, k=length), after]
        start = time.perf_counter()
        parser = prompt.parser()
        for chunk in chunks:
            parser.feed(chunk)
        parser.finish()
        best = min(best, time.perf_counter() - start)
    return duration(best / length)


def main() -> None:
    rows = []
    for name, (call, before, after) in SYNTAXES.items():
        prompt = prompt_for(call)
        assert (
            prompt.parser().parse(f"{before}x{after}")["tool_calls"][0]["function"]["arguments"]
            == '{"text": "x"}'
        )
        arguments = (per_token(prompt, before, after, length) for length in LENGTHS)
        rows.append([name, per_token(prompt, "", "", LENGTHS[1]), *arguments])
    print_table(["Syntax", "Prose", *(f"Argument of {length:,} tokens" for length in LENGTHS)], rows)


if __name__ == "__main__":
    main()
