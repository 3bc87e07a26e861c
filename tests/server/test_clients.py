"""Each client, with its default settings, runs a streamed tool loop through a real llama-server."""

import asyncio
import json
import os
from typing import Literal

import openai
import pydantic
import pytest

from tests.support import models
from tests.support.servers import llama_server
from tests.support.serving import serving
from tests.support.templates import HARBOUR

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

# The scripted model's next token follows from the last alone. So it answers only if the template has seen a
# tool's result, and ends the prompt with an empty thought; otherwise it thinks, and calls the tool.
TEMPLATE = HARBOUR.replace(
    "enable_thinking is false", "enable_thinking is false or messages[-1].role == 'tool'"
)
CALL = ["<tool_call>", '{"name": "tide", "arguments":', ' {"port":', ' "Oslo"}', "}</tool_call>"]
SCRIPT = ["<think>", "Ask.", "\n</think>", *CALL, "<|im_end|>", "</think>", "It is ", "high."]
QUESTION, RESULT, ANSWER = "How high is the tide?", "1.8 m", "It is high."
KEY = "secret"


class Tide(pydantic.BaseModel):
    """The height of the tide."""

    port: Literal["Oslo"]


def tide(port: Literal["Oslo"]) -> str:
    """The height of the tide."""
    return RESULT


FUNCTION = {"name": "tide", "description": Tide.__doc__, "parameters": Tide.model_json_schema()}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    gguf = models.tiny_gguf(tmp_path_factory.mktemp("clients") / "tiny.gguf", TEMPLATE, script=SCRIPT)
    with (
        llama_server(gguf) as url,
        serving(gguf, "--backend", url, "--api-key", KEY, "--verbose", key=KEY) as server,
    ):
        yield server


@pytest.fixture
def server(shared):
    """Afterwards, the last prompt must hold the whole loop, in the model's own syntax."""
    before = len(shared.log())
    yield shared
    prompts = [line for line in shared.log()[before:].splitlines() if "prompt for" in line]
    call = '<tool_call>{"name": "tide", "arguments": {"port": "Oslo"}}</tool_call>'
    assert len(prompts) == 2
    assert QUESTION in prompts[1] and f"{call}<|im_end|>\\n<|im_start|>tool\\n{RESULT}<" in prompts[1]


def test_openai_chat(server):
    def turn():
        tools = [{"type": "function", "function": FUNCTION}]
        with server.client.chat.completions.stream(model="m", messages=messages, tools=tools) as events:
            kinds = [event.type for event in events]
            return events.get_final_completion().choices[0], kinds

    messages = [{"role": "user", "content": QUESTION}]
    choice, _ = turn()
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.reasoning_content.strip()) == ("tool_calls", "Ask.")
    result = tide(**json.loads(call.function.arguments))
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    choice, kinds = turn()
    assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop") and "content.delta" in kinds


@pytest.mark.parametrize("is_streamed", [True, False])
def test_openai_parse_with_a_pydantic_tool(server, is_streamed):
    def turn():
        asked = {
            "model": "m",
            "messages": messages,
            "tools": [openai.pydantic_function_tool(Tide, name="tide")],
        }
        if not is_streamed:
            return server.client.chat.completions.parse(**asked).choices[0].message
        with server.client.chat.completions.stream(**asked) as events:
            return events.get_final_completion().choices[0].message

    messages = [{"role": "user", "content": QUESTION}]
    (call,) = (message := turn()).tool_calls
    assert call.function.parsed_arguments == Tide(port="Oslo")
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    assert turn().content == ANSWER


@pytest.mark.parametrize("is_streamed", [True, False])
def test_openai_legacy_functions_get_a_function_call(shared, is_streamed):
    asked = {"model": "m", "messages": [{"role": "user", "content": QUESTION}], "functions": [FUNCTION]}
    if is_streamed:
        with shared.client.chat.completions.stream(**asked) as events:
            (choice,) = events.get_final_completion().choices
    else:
        (choice,) = shared.client.chat.completions.create(**asked).choices
    call = choice.message.function_call
    assert (call.name, json.loads(call.arguments)) == ("tide", {"port": "Oslo"})
    assert choice.finish_reason == "function_call" and not choice.message.tool_calls


def test_openai_responses(server):
    def turn():
        tools = [{"type": "function", **FUNCTION}]
        with server.client.responses.stream(model="m", input=items, tools=tools) as events:
            return events.get_final_response()

    items = [{"role": "user", "content": QUESTION}]
    thought, call = turn().output
    assert thought.content[0].text.strip() == "Ask."
    result = tide(**json.loads(call.arguments))
    items += [thought, call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    assert turn().output_text == ANSWER


def test_anthropic(server):
    anthropic = pytest.importorskip("anthropic")

    def turn():
        tools = [{"name": "tide", "input_schema": FUNCTION["parameters"]}]
        asked = {"model": "m", "messages": messages, "tools": tools}
        with client.messages.stream(max_tokens=1024, **asked) as events:
            return events.get_final_message()

    messages = [{"role": "user", "content": QUESTION}]
    with anthropic.Anthropic(base_url=server.url, api_key=KEY) as client:
        thought, call = (reply := turn()).content
        assert (thought.thinking.strip(), reply.stop_reason) == ("Ask.", "tool_use")
        result = {"type": "tool_result", "tool_use_id": call.id, "content": tide(**call.input)}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        reply = turn()
    assert (reply.content[0].text, reply.stop_reason) == (ANSWER, "end_turn")


def test_anthropics_tool_runner(server):
    """It asks the server to keep the conversation, and does without if it is refused in the right words."""
    anthropic = pytest.importorskip("anthropic")
    asked = {"model": "m", "max_tokens": 1024, "messages": [{"role": "user", "content": QUESTION}]}
    with anthropic.Anthropic(base_url=server.url, api_key=KEY) as client:
        runner = client.beta.messages.tool_runner(**asked, tools=[anthropic.beta_tool(tide)], stream=True)
        assert runner.until_done().content[0].text == ANSWER


@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_openai_agents(server, api):
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            model = getattr(agents, api)("m", client)
            agent = agents.Agent(
                "Pilot", instructions="Be brief.", model=model, tools=[agents.function_tool(tide)]
            )
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result.final_output

    assert asyncio.run(run()) == ANSWER


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
def test_pydantic_ai(server, provider, monkeypatch):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    for name, url in {"OPENAI": f"{server.url}/v1", "ANTHROPIC": server.url}.items():
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name}_API_KEY", KEY)

    async def run():
        async with (
            pydantic_ai.Agent(f"{provider}:m", tools=[tide]) as agent,
            agent.run_stream(QUESTION) as result,
        ):
            return await result.get_output()

    assert asyncio.run(run()) == ANSWER


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}], ids=["chat", "responses"])
def test_langchain(server, options):
    langchain = pytest.importorskip("langchain_openai")
    model = langchain.ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key=KEY, **options)

    def turn():
        first, *rest = model.bind_tools([tide]).stream(messages)
        return sum(rest, first)

    messages = [{"role": "user", "content": QUESTION}]
    (call,) = (reply := turn()).tool_calls
    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": tide(**call["args"])}]
    assert turn().text == ANSWER
