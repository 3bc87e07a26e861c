import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import pytest

import chatplate
from tests.support.cluster import minio
from tests.support.models import SMOLLM2
from tests.support.servers import free_port
from tests.support.sources import HI, file_server, labelled, sample_gguf

COMMIT = "c0" * 20


@pytest.fixture(scope="module")
def large_gguf(tmp_path_factory):
    """A header of several ranges, before 64 MB of weights."""
    tokens = [*(f"{n:0200}" for n in range(12_000)), "<s>", "</s>", "<eot>"]
    path = sample_gguf(
        tmp_path_factory.mktemp("remote") / "m.gguf", "{{ bos_token }}" + labelled("own"), tokens
    )
    return path.read_bytes() + bytes(64 << 20)


def load_elsewhere(source, **env):
    return run_elsewhere(f"import chatplate; print(end=chatplate.load({source!r}).render({HI}))", **env)


def download_elsewhere(source, **env):
    return run_elsewhere(
        f"from chatplate.sources.hub import *; print(end=str(download_gguf({source!r})))", **env
    )


def run_elsewhere(code, **env):
    """The Hub's client reads its environment once, so each setting needs a process."""
    env = {**os.environ, **{name: str(value) for name, value in env.items()}}
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("path", ["/m-00002-of-00002.gguf?signed=1", "/blob"])
def test_a_remote_gguf_is_never_read_whole(large_gguf, path, ranges):
    with file_server(dict.fromkeys(["/m-00001-of-00002.gguf", "/blob"], large_gguf), ranges) as server:
        assert chatplate.load(server.url + path).render(HI) == "<s>own:Hi"
    # Without ranges, the sockets' buffers fill before the client hangs up.
    assert server.sent < (6 << 20 if ranges else len(large_gguf))


def test_remote_texts():
    settings = {"chat_template": labelled("config") + "{{ eos_token }}", "eos_token": "</s>"}
    files = {
        "/t.jinja": labelled("é").encode("utf-8-sig"),
        "/tokenizer_config.json": json.dumps(settings).encode(),
    }
    with file_server(files) as server:
        assert chatplate.load(f"{server.url}/t.jinja").render(HI) == "é:Hi"
        assert chatplate.load(f"{server.url}/tokenizer_config.json").render(HI) == "config:Hi</s>"


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/gone", "404"), ("/page", "is a web page"), ("/cut.gguf", "truncated"), ("/huge", "larger than")],
)
def test_a_bad_address_is_named_without_its_secrets(large_gguf, path, cause):
    files = {"/page": b"<!DOCTYPE html>{{ x }}", "/cut.gguf": large_gguf[:5000], "/huge": bytes(17 << 20)}
    with file_server(files) as server, pytest.raises(chatplate.SourceError, match=cause) as raised:
        chatplate.load(server.url.replace("//", "//me:secret@") + path + "?key=secret")
    assert "secret" not in str(raised.value)


def test_no_server_and_no_such_scheme():
    with pytest.raises(chatplate.SourceError, match=r"cannot read http://127\.0\.0\.1"):
        chatplate.load(f"http://127.0.0.1:{free_port()}/t.jinja")
    with pytest.raises(chatplate.SourceError, match="cannot read gopher://"):
        chatplate.load("gopher://127.0.0.1/t.jinja")


def test_a_remote_config_cannot_name_a_local_file(tmp_path):
    path = sample_gguf(tmp_path / "m.gguf", labelled("private"))
    with (
        file_server({"/Modelfile": f"FROM {path}\n".encode()}) as server,
        pytest.raises(chatplate.SourceError, match="only a model on the Hub"),
    ):
        chatplate.load(f"{server.url}/Modelfile")


def test_the_hub_gives_small_files_only_and_then_works_offline(smollm2_folder, tmp_path):
    expected = chatplate.load(smollm2_folder).render(HI)
    assert "HF_HUB_OFFLINE is set" in load_elsewhere(SMOLLM2, HF_HUB_CACHE=tmp_path, HF_HUB_OFFLINE=1).stderr
    online = load_elsewhere(SMOLLM2, HF_HUB_CACHE=tmp_path)
    assert (online.stdout, online.stderr) == (expected, "")
    assert sum(path.stat().st_size for path in tmp_path.rglob("blobs/*")) < 100_000
    assert load_elsewhere(SMOLLM2, HF_HUB_CACHE=tmp_path, HF_HUB_OFFLINE=1).stdout == expected


def test_a_revision_and_a_file_on_the_hub(smollm2_folder):
    template = chatplate.load(f"hf://{SMOLLM2}@{smollm2_folder.name}/tokenizer_config.json")
    assert template.render(HI) == chatplate.load(smollm2_folder).render(HI)
    assert template.encode(HI) == chatplate.load(smollm2_folder).encode(HI)


def test_a_private_repository_of_ggufs_is_read_by_ranges(large_gguf, tmp_path):
    names = ["README.md", "m-Q2_K.gguf", "m-Q4_K_M.gguf", "mmproj-Q4_K_M.gguf"]
    listing = [{"type": "file", "path": name, "size": len(large_gguf), "oid": COMMIT} for name in names]
    files = {
        "/api/models/o/m": json.dumps({"id": "o/m", "sha": COMMIT}).encode(),
        "/api/models/o/m/revision/main": json.dumps({"id": "o/m", "sha": COMMIT}).encode(),
        f"/api/models/o/m/tree/{COMMIT}": json.dumps(listing).encode(),
        f"/o/m/resolve/{COMMIT}/m-Q4_K_M.gguf": large_gguf,
    }
    with file_server(files) as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path, "HF_TOKEN": "hf_test"}
        assert load_elsewhere("o/m", **env).stdout == "<s>own:Hi"
        assert (
            "has no Q8_0 GGUF; it has m-Q2_K.gguf, m-Q4_K_M.gguf" in load_elsewhere("o/m:Q8_0", **env).stderr
        )
    assert hub.sent < 6 << 20
    assert {headers["Authorization"] for _, path, headers in hub.requests if "o/m" in path} == {
        "Bearer hf_test"
    }


class _Hub(BaseHTTPRequestHandler):
    """The routes of the Hub's API that its client uses, for one repository, and its refusals."""

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        is_file, headers = "/resolve/" in path, {"X-Repo-Commit": COMMIT}
        status = self.server.refusals.get("files" if is_file else "api", 200)
        if is_file:
            name = path.partition(f"{COMMIT}/")[2]
            body, headers["ETag"] = files[name], hashlib.sha1(name.encode()).hexdigest()
        elif "/tree/" in path:
            listing = [{"type": "file", "path": n, "size": len(d), "oid": COMMIT} for n, d in files.items()]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": "o/m", "sha": COMMIT}).encode()
        if status in (401, 403):
            headers["X-Error-Code"] = "GatedRepo"
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def hub_of(files, cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.files, server.refusals = files, {}
        server.env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": cache}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("file", "refusals", "cause"),
    [
        ("m.gguf", {"files": 401}, "o/m is gated: accept its terms"),
        ("m.gguf", {"files": 403}, "if it is gated, accept its terms"),
        ("chat_template.jinja", {"files": 401}, "o/m is gated: accept its terms"),
        ("m.gguf", {"files": 429}, "too busy to send o/m (429): try again"),
        ("m.gguf", {"api": 429}, "too busy to send o/m (429): try again"),
    ],
)
def test_a_gated_or_busy_hub_is_named(file, refusals, cause, tmp_path):
    with hub_of({file: b"unseen"}, tmp_path) as hub:
        hub.refusals = refusals
        assert cause in load_elsewhere("o/m", **hub.env).stderr.splitlines()[-1]


def test_a_timeout_of_years_is_no_limit(tmp_path):
    with hub_of({"chat_template.jinja": b"Said: {{ messages[0].content }}"}, tmp_path) as hub:
        assert load_elsewhere("o/m", **hub.env, HF_HUB_ETAG_TIMEOUT="1500000000").stdout == "Said: Hi"


def test_a_gguf_is_downloaded_once_and_serves_while_the_hub_is_busy(tmp_path):
    model = sample_gguf(tmp_path / "m.gguf", labelled("own")).read_bytes()
    wanted = {
        "Q8_0/m-Q8_0-00001-of-00002.gguf": model,
        "Q8_0/m-Q8_0-00002-of-00002.gguf": b"more",
        "mmproj-F16.gguf": b"projector",
    }
    with hub_of({"m-Q4_K_M.gguf": b"other", "mmproj-BF16.gguf": b"other", **wanted}, tmp_path) as hub:
        first = download_elsewhere("o/m:q8_0", **hub.env)
        assert first.returncode == 0, first.stderr
        snapshot = Path(first.stdout).parents[1]
        assert first.stdout == str(snapshot / next(iter(wanted)))
        assert {str(f.relative_to(snapshot)): f.read_bytes() for f in snapshot.rglob("*.gguf")} == wanted
        hub.refusals = {"api": 429, "files": 429}
        again = download_elsewhere("hf://o/m:Q8_0", **hub.env)
        assert again.stdout == first.stdout, again.stderr
        assert load_elsewhere("o/m:Q8_0", **hub.env).stdout == "own:Hi"


def test_only_a_hub_address_of_a_gguf_is_downloaded(smollm2_folder, tmp_path, monkeypatch):
    from chatplate.sources.hub import download_gguf

    monkeypatch.chdir(tmp_path)
    (tmp_path / "owner/name").mkdir(parents=True)
    assert [download_gguf(name) for name in ("owner/name", "m.gguf", "chatml", SMOLLM2)] == [None] * 4


def test_a_public_bucket_needs_no_credentials(tmp_path):
    with minio(tmp_path) as env:
        keys = {name.lower(): env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        client = boto3.client("s3", "us-east-1", endpoint_url=env["AWS_ENDPOINT_URL"], **keys)
        for bucket in ("public", "private"):
            client.create_bucket(Bucket=bucket)
            client.put_object(Bucket=bucket, Key="t.jinja", Body=labelled(bucket).encode())
        grant = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        policy = {"Version": "2012-10-17", "Statement": [{**grant, "Resource": "arn:aws:s3:::public/*"}]}
        client.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
        stranger = {**env, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "HOME": tmp_path}
        assert load_elsewhere("s3://public/t.jinja", **stranger).stdout == "public:Hi"
        assert "no AWS credentials were found" in load_elsewhere("s3://private/t.jinja", **stranger).stderr
        assert load_elsewhere("s3://private/t.jinja", **env).stdout == "private:Hi"
