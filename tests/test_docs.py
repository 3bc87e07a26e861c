"""Runs the examples of each page in order, in a folder that holds a `model.gguf`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from tests.support import cluster, models, servers
from tests.support.corpus import corpus_files
from tests.support.templates import HARBOUR

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.M | re.S)
ADDRESS = re.compile(rb"http://127\.0\.0\.1:\d+")


def assert_shows(shown, printed):
    """The page's lines were printed, in order. An ellipsis stands for any text."""
    printed, place = re.sub(r" +$", "", printed, flags=re.M), 0
    for piece in re.sub(r" +$", "", shown, flags=re.M).split("…"):
        place = printed.find(piece.strip(), place)
        assert place >= 0, f"the page shows:\n{piece}\nbut the example prints:\n{printed}"


class Reader:
    """Does what a page says."""

    def __init__(self, stack, request, folder):
        self.stack, self.request, self.folder = stack, request, folder
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "BROWSER": "true",
        }
        self.ports = {"8000": servers.free_port(), "8001": servers.free_port()}
        self.program = ""
        self.printed = None  # by the last example, unless that was Python, which runs at the end
        self.program_prints = []

    def follow(self, language, note, text):
        if note == "ollama" or ":11434" in text:
            ollama = self.request.getfixturevalue("ollama")
            self.env |= ollama.env
            text = text.replace("http://127.0.0.1:11434", ollama.url)
        text = re.sub(r"\b800[01]\b", lambda port: str(self.ports[port[0]]), text)
        if note == "cluster" and "KUBECONFIG" not in self.env:
            self.start_cluster()
        if language == "python":
            self.program, self.printed = self.program + text, None
        elif language == "text" and not note:
            if self.printed is None:
                self.program_prints.append(text)
            else:
                assert_shows(text, self.printed)
        elif language != "sh":
            if "." in note or note == "Modelfile":
                (self.folder / note).write_text(text, "utf-8")
        elif note == "server":
            self.start(text)
        elif note == "setup" and (job := text.partition("pip install . && ")[2]):
            self.follow("sh", "", job)
        elif note not in ("setup", "benchmark"):  # CI and test_install.py run the first; the second is slow
            self.printed = self.run(
                servers.program("bash"), "-euo", "pipefail", "-c", text, fails=note == "fails"
            )

    def run(self, *command, fails=False):
        """What a terminal would show."""
        env = os.environ | self.env | {"PYTHONUNBUFFERED": "1"}
        done = subprocess.run(command, env=env, stdout=PIPE, stderr=STDOUT, text=True, timeout=120)
        assert done.returncode == fails, f"{command[-1]}\n{done.stdout}"
        return done.stdout

    def start(self, command):
        if " serve " in command and "--backend" not in command:
            servers.program("llama-server")
        log = self.stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115

        def ready():
            log.seek(0)
            return any(
                servers.answers(url.decode() + path)
                for url in ADDRESS.findall(log.read())
                for path in ("/", "/metrics")
            )

        self.stack.enter_context(
            servers.running([sys.executable, "-m", *shlex.split(command)], ready, self.env, log=log)
        )

    def start_cluster(self):
        crd = corpus_files("kubeai/kubeai.org_models.yaml")[0]
        (home := self.folder / "cluster").mkdir()
        plane = self.stack.enter_context(cluster.control_plane(home))
        plane.kubectl("apply", "--server-side", "-f", crd)
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        shutil.copytree(cluster.DEPLOY, self.folder / "deploy")
        self.env |= {"KUBECONFIG": str(plane.admin), "KUBECACHEDIR": str(home / "cache")}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples_work(page, request, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    if models.SMOLLM2 in text:
        request.getfixturevalue("smollm2_folder")
    monkeypatch.chdir(tmp_path)
    models.tiny_gguf(tmp_path / "model.gguf", "{{ bos_token }}" + HARBOUR, script=["Hello", " there"])
    with ExitStack() as stack:
        reader = Reader(stack, request, tmp_path)
        for block in BLOCK.findall(text):
            reader.follow(*block)
        for command in re.findall(r"^\|.*\| `(chatplate (?!serve|playground).*)` \|$", text, re.M):
            reader.follow("sh", "", command)
        printed = reader.run(sys.executable, "-c", reader.program)
        assert_shows("…\n".join(reader.program_prints), printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*&& pytest.*$", PAGES[0].read_text("utf-8"), re.M)
    assert command in (ROOT / ".ci/run").read_text("utf-8")


def test_every_fitting_rule_is_documented():
    from chatplate.fitting.rules import RULES

    page = (ROOT / "docs/render.md").read_text("utf-8")
    assert [rule.name for rule in RULES if f"`{rule.name}`" not in page] == []
