"""Against a real Ollama."""

import pytest

import chatplate
from chatplate import dialects
from chatplate.dialects.ollama.script import OllamaSource
from tests.dialects.battery import PLAIN_CHATS, TOOL_CHATS, TOOLS, USER
from tests.support.corpus import corpus_texts
from tests.support.models import tiny_gguf
from tests.support.servers import ServerError, free_port, post

OWN_TEMPLATES = [
    "{{ .Tools }}|{{ json .Tools }}|{{ json .Messages }}|{{ .Nothing }}|{{ len . }}",
    "{{ range .Messages }}{{ . }}{{ .ToolName }}{{ range .ToolCalls }}{{ . }}"
    "{{ range $k, $v := .Function.Arguments }}"
    "{{ $k }}={{ $v }}/{{ json $v }};{{ end }}{{ end }}{{ end }}{{ len .Tools }}",
    "{{ range .Tools }}{{ . }}{{ range $n, $p := .Function.Parameters.Properties }}"
    "{{ $n }}:{{ $p.Type }}:{{ $p.Enum }}"
    ":{{ toTypeScriptType $p }}:{{ $p.ToTypeScriptType }}:{{ json $p }}{{ end }}{{ end }}{{ len .Messages }}",
    "{{ .Think }} {{ .ThinkLevel }} {{ .IsThinkSet }} {{ currentDate }} {{ yesterdayDate }}"
    "{{ range .Messages }}{{ if .Thinking }}<t>{{ .Thinking }}</t>{{ end }}{{ end }}",
    "{{ range .Messages }}{{ if gt (len .Content) 5 }}{{ slice .Content 0 3 }}|"
    "{{ json (slice .Content 2 5) }}{{ end }}{{ end }}",
    '{{ define "m" }}[{{ .Role }}]{{ .Content }}{{ end }}{{ range .Messages }}{{ template "m" . }}{{ end }}',
    "{{ range .Messages }}{{ .Name }}{{ end }}",
    "S:{{ .System }} U:{{ .Prompt }} A:",
    '{{ .Prompt }}{{ if true }}<{{ print "a" .Response "b" }}>{{ end }}.',
]

MODELFILE = '''\
# a comment
from ./tiny.gguf
Template """{{ range .Messages }}<{{ .Role }}>\u00a0"{{ .Content }}""" #\t\\n
{{ end }}""""\t
SYSTEM replaced
system   "Two
lines"
MESSAGE user Is "this" kept? \x20
MESSAGE assistant """ yes """
PARAMETER stop "<|im_end|>"
PARAMETER stop """

U:"""
PARAMETER stop \\n
PARAMETER num_ctx 1024
'''


@pytest.fixture(scope="module")
def folder(ollama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modelfile")
    tiny_gguf(folder / "tiny.gguf")
    (folder / "Base").write_text("FROM ./tiny.gguf\n")
    (folder / "Modelfile").write_text(MODELFILE)
    ollama.create("reader-base", folder / "Base")
    ollama.create("reader-full", folder / "Modelfile")
    return folder


def outcome(render, *arguments, **options):
    try:
        return render(*arguments, **options)
    except chatplate.Error, ServerError:
        return None


def assert_same(ollama, name, source):
    post(
        f"{ollama.url}/api/create",
        {"model": name, "from": "reader-base", "template": source, "stream": False},
    )
    script = OllamaSource(source)
    template = chatplate.Template(script)
    abilities = post(f"{ollama.url}/api/show", {"model": name})["capabilities"]
    assert ("tools" in abilities, "thinking" in abilities) == (
        script.traits.tools,
        bool(script.traits.thinking_tags),
    )
    requests = [(chat, None, None) for chat in PLAIN_CHATS]
    requests += [(chat, TOOLS if "tools" in abilities else None, None) for chat in TOOL_CHATS]
    requests += [(PLAIN_CHATS[-1], None, think) for think in (False, True)[: 1 + ("thinking" in abilities)]]
    requests += [([USER], None, False)]
    for chat, tools, think in requests:
        ours = outcome(template.render, chat, tools, variables={"enable_thinking": think}, fit=False)
        assert ours == outcome(ollama.prompt, name, chat, tools=tools, think=think), (name, chat)


@pytest.mark.parametrize("number", range(len(OWN_TEMPLATES)))
def test_what_a_template_is_given(ollama, folder, number):
    assert_same(ollama, f"reader-{number}", OWN_TEMPLATES[number])


def test_corpus(ollama, folder):
    for number, source in enumerate(corpus_texts("go/*.gotmpl").values()):
        assert_same(ollama, f"reader-corpus-{number}", source)


@pytest.mark.parametrize("source", ["Modelfile", "ollama://reader-full"])
def test_a_modelfile_and_its_model(ollama, folder, monkeypatch, source):
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    monkeypatch.chdir(folder)
    template = chatplate.load(source)
    assert template.declared_stop == ("<|im_end|>", "\n\nU:", "\\n")
    assert template.model.context_length == 1024
    for chat in PLAIN_CHATS:
        assert template.render(chat, fit=False) == ollama.prompt("reader-full", chat)


def test_a_modelfile_inherits_from_the_model_that_it_names(ollama, folder, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    (folder / "Derived").write_text("FROM reader-full\nSYSTEM Another\n")
    ollama.create("reader-derived", folder / "Derived")
    assert chatplate.load(folder / "Derived").render([USER], fit=False) == ollama.prompt(
        "reader-derived", [USER]
    )


def test_an_unknown_model_or_absent_server_is_named(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    with pytest.raises(chatplate.Error, match=r"404.*nothing"):
        dialects.read_ollama("nothing")
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{free_port()}")
    with pytest.raises(chatplate.Error, match="no Ollama answers at"):
        dialects.read_ollama("nothing")


def test_a_model_that_shows_jinja_is_read_as_jinja_with_its_tokens(ollama, folder, monkeypatch):
    """Ollama 0.30 shows a GGUF's Jinja. With no `{{`, older ones store and show some too."""
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    source = "{% print bos_token %}{% for m in messages %}{% print m.content ~ eos_token %}{% endfor %}"
    post(
        f"{ollama.url}/api/create",
        {"model": "jinja", "from": "reader-base", "template": source, "stream": False},
    )
    assert chatplate.load("ollama://jinja").render([USER]) == f"<s>{USER['content']}<|im_end|>"


def test_the_json_of_tools_counts_against_the_limits():
    tool = {"name": "tide", "description": "x" * 100_000}
    runaway = "{{ range .Messages }}{{ range 9999 }}{{ $_ := json (index $.Tools 0) }}{{ end }}{{ end }}"
    with pytest.raises(chatplate.LimitError):
        chatplate.Template(OllamaSource(runaway)).render([USER], [tool], fit=False)
