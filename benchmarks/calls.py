"""How often SmolLM2 makes a valid call that is asked for, through `chatplate serve` and llama-server alone.

python -m benchmarks.calls [TEMPLATE.jinja]

SmolLM2's own template has no tools. Give one that has them, and both servers use that.
"""

import json
import sys
import tempfile
from pathlib import Path

import jsonschema_rs

from tests.support.calls import named, tool
from tests.support.models import gguf_from_folder, quantized, smollm2_folder
from tests.support.servers import ServerError, llama_server, post
from tests.support.serving import serving

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Quebec", "Naples", "Mumbai", "Osaka"]
TASKS = [
    (
        "What is the weather in {}, in celsius?",
        tool("weather", {"city": TEXT, "unit": {"enum": ["celsius", "fahrenheit"]}}),
    ),
    ("What time is it in {}?", tool("local_time", {"city": TEXT})),
    ("Book a hotel in {} for 3 nights.", tool("book_hotel", {"city": TEXT, "nights": WHOLE})),
    ("Find a direct flight to {}.", tool("find_flight", {"to": TEXT, "direct": {"type": "boolean"}})),
    ("Add {} and Rome to my trip.", tool("add_stops", {"cities": {"type": "array", "items": TEXT}})),
]


def requests():
    """Each offers the right tool and another. Half require any call, and half name the tool."""
    for place, (question, right) in enumerate(TASKS):
        tools = [right, TASKS[place - 1][1]]
        tools = [{**one, "function": one["function"] | {"strict": True}} for one in tools[:: (-1) ** place]]
        for number, city in enumerate(CITIES):
            yield {
                "messages": [{"role": "user", "content": question.format(city)}],
                "tools": tools,
                "tool_choice": named(right["function"]["name"]) if number % 2 else "required",
                "temperature": 0,
                "max_tokens": 64,
            }


def is_valid(url, body):
    """The reply has calls, each to an allowed tool, with arguments that fit its schema."""
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in body["tools"]}
    if isinstance(body["tool_choice"], dict):
        name = body["tool_choice"]["function"]["name"]
        schemas = {name: schemas[name]}
    try:
        calls = post(f"{url}/v1/chat/completions", body)["choices"][0]["message"].get("tool_calls") or []
        calls = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
    except ServerError, ValueError:
        return False
    return bool(calls) and all(
        name in schemas and jsonschema_rs.is_valid(schemas[name], given) for name, given in calls
    )


def main(template=None):
    theirs, ours = (["--chat-template-file", template], ["--template", template]) if template else ([], [])
    with tempfile.TemporaryDirectory() as folder:
        gguf = quantized(gguf_from_folder(smollm2_folder(), Path(folder, "smollm2.gguf")))
        with llama_server(gguf, "--jinja", *theirs) as url, serving(gguf, "--backend", url, *ours) as server:
            for title, base in (("chatplate", server.url), ("llama-server --jinja", url)):
                results = [is_valid(base, body) for body in requests()]
                print(
                    f"{title:22}{sum(results)} of {len(results)} valid ({sum(results) / len(results):.0%})",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
