"""Images, through real engines with SmolVLM."""

import base64
import struct
import zlib
from types import SimpleNamespace

import openai
import pytest

from tests.support.calls import chat
from tests.support.conversations import user
from tests.support.models import smolvlm_ggufs, tiny_gguf
from tests.support.quirks import quirk_source
from tests.support.servers import llama_server, post
from tests.support.serving import serving

GREEDY = {"temperature": 0, "max_tokens": 12}


def picture(colour):
    """A PNG of a square on white."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    white = b"\xff" * 3
    rows = [white * 16 + (bytes(colour) if 16 <= y < 48 else white) * 32 + white * 16 for y in range(64)]
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    parts = [b"IHDR" + struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0), b"IDAT" + pixels, b"IEND"]
    return image(
        "data:image/png;base64,"
        + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))).decode()
    )


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def asking(part, text="What colour is the square?"):
    return [user([part, {"type": "text", "text": text}])]


RED = picture((255, 0, 0))


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    return smolvlm_ggufs(tmp_path_factory.mktemp("smolvlm"))


def test_the_same_tokens_and_answer_as_llama_server_alone(smolvlm):
    model, projector = smolvlm
    with (
        llama_server(model, "--mmproj", projector, "--no-warmup") as url,
        serving(model, "--backend", url) as server,
    ):
        chat(server, False, [user("Hi")], max_tokens=1)  # its first request asks the engine more
        alone = post(f"{url}/v1/chat/completions", {"messages": asking(RED), **GREEDY})
        message, _, usage = chat(server, True, asking(RED), **GREEDY)
        assert "red" in message.content.lower()
        assert message.content.strip() == alone["choices"][0]["message"]["content"].strip()
        assert usage.prompt_tokens == alone["usage"]["prompt_tokens"]
        # The engine's cache holds its own prompt, so it shows that ours has the same tokens.
        assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1

        # With a second marker and one image, the engine would refuse the prompt.
        marker = server.client.get(f"{url}/props", cast_to=object)["media_marker"]
        done = server.client.chat.completions.with_raw_response.create(
            model="m", messages=asking(RED, f"What is {marker}?"), max_tokens=1
        )
        assert "broken-marker" in done.headers["X-Chatplate-Changes"]


def test_an_image_reaches_ollama(smolvlm, ollama, tmp_path):
    model, projector = smolvlm
    (tmp_path / "Modelfile").write_text(
        f"FROM {model}\nFROM {projector}\nPARAMETER num_thread 1\nPARAMETER num_ctx 1024"
    )
    ollama.create("smolvlm", tmp_path / "Modelfile")
    with serving(model, "--backend", ollama.url, "--backend-model", "smolvlm") as server:
        # Ollama would fail on the marker of an image that it was not given.
        message = chat(server, False, asking(RED, "[img-7] What colour is the square?"), **GREEDY)[0]
    assert "red" in message.content.lower()


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    model = tiny_gguf(tmp_path_factory.mktemp("blind") / "m.gguf", quirk_source("json-calls"))
    with llama_server(model) as url, serving(model, "--backend", url) as server:
        yield SimpleNamespace(client=server.client, url=url)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (RED, "no vision projector"),
        (image("file:///picture.png"), "must be inline"),
        (image("data:image/png;base64,?"), "not valid base64"),
        ({"type": "input_audio", "input_audio": {"data": "", "format": "wav"}}, "only text and images"),
    ],
)
def test_what_cannot_be_shown_is_a_400_that_names_the_part(blind, part, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        chat(blind, False, asking(part))
    assert caught.value.param == "messages[0].content[0]"


def test_a_url_is_not_fetched(blind):
    with pytest.raises(openai.BadRequestError, match="no URL is fetched"):
        chat(blind, False, asking(image(f"{blind.url}/health")))
