"""Against a real API server with KubeAI's own CRD, and a real MinIO."""

import json
import os
import subprocess
import sys
import time

import boto3
import pytest
import yaml

from chatplate.conversion.kubeai import HASH_VARIABLE, convert_manifests
from tests.support.cluster import configmap, control_plane, eventually, minio, model, template
from tests.support.corpus import corpus_files
from tests.support.models import tiny_gguf


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    crd = corpus_files("kubeai/kubeai.org_models.yaml")[0]
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.install(crd)
        yield cluster


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as env:
        yield env


@pytest.fixture(scope="module")
def s3(aws):
    keys = {name.lower(): aws[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    client = boto3.client("s3", endpoint_url=aws["AWS_ENDPOINT_URL"], region_name="us-east-1", **keys)
    for bucket in ("open", "open-not"):
        client.create_bucket(Bucket=bucket)
    return client


def child(cluster, name):
    return cluster.get("kubeai.org", "models", name)


def child_with(cluster, name, word):
    return eventually(
        lambda: (found := child(cluster, name)) and f"<{word}>" in json.dumps(found["spec"]) and found
    )


def condition(cluster, name, reason):
    def look():
        body = cluster.get("chatplate.dev", "chatmodels", name)
        status = body.get("status", {})
        current = status.get("observedGeneration") == body["metadata"]["generation"]
        return (
            current and status["conditions"][0]["reason"] == reason and {**status, **status["conditions"][0]}
        )

    return eventually(look)


class TestRunning:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def controller(cls, cluster, aws, s3):
        with cluster.controller("--allow", "s3://open", "--poll", "0.5", env=aws) as process:
            yield process

    @pytest.mark.parametrize("engine", ["VLLM", "OLlama"])
    @pytest.mark.parametrize("form", ["inline", "cm", "s3", "files"])
    def test_each_form_gives_an_accepted_model(self, cluster, s3, engine, form):
        name, text = f"{form}-{engine.lower()}", template(form)
        s3.put_object(Bucket="open", Key=name, Body=text.encode())
        spec = {
            "inline": {"chatTemplate": text},
            "cm": {"chatTemplateURL": f"cm://{name}"},
            "s3": {"chatTemplateURL": f"s3://open/{name}"},
            "files": {"files": {"/mnt/t": text}, "args": ["--chat-template=/mnt/t"]},
        }[form]
        cluster.apply(configmap(name, any=text), model(name, engine, contextLength=64, maxReplicas=2, **spec))
        made, status = child_with(cluster, name, form), condition(cluster, name, "Applied")
        assert made["spec"]["env"][HASH_VARIABLE] == status["template"]["sha256"]
        assert made["metadata"]["ownerReferences"][0]["name"] == name
        assert ("args" in made["spec"]) is (engine == "VLLM")
        assert status["template"]["origin"] in cluster.kubectl("get", "chatmodels", name)

    def test_a_configmap_is_followed_but_a_broken_template_never_replaces_a_working_one(self, cluster):
        cluster.apply(
            configmap("followed", t=template("one")), model("followed", chatTemplateURL="cm://followed/t")
        )
        first = child_with(cluster, "followed", "one")["spec"]
        cluster.apply(configmap("followed", t=template("two")))
        second = child_with(cluster, "followed", "two")["spec"]
        assert first["env"] != second["env"]
        cluster.apply(configmap("followed", t="{% for m in messages %}"))
        assert "line 1" in condition(cluster, "followed", "InvalidTemplate")["message"]
        assert "InvalidTemplate" in cluster.kubectl(
            "get", "events", "--field-selector=involvedObject.name=followed"
        )
        cluster.kubectl("delete", "configmap", "followed")
        cluster.kubectl("delete", "models", "followed", "--wait=false")
        assert child_with(cluster, "followed", "two")["spec"] == second

    def test_a_template_is_fixed_once_the_manifest_asks(self, cluster):
        cluster.apply(model("mended", chatTemplate=template("plain")))
        child_with(cluster, "mended", "plain")
        cluster.apply(model("mended", chatTemplate=template("plain"), fixTemplate=True))
        fixed = eventually(lambda: "Repaired by" in str(made := child(cluster, "mended")) and made)
        assert "fixTemplate" not in fixed["spec"]

    def test_s3_is_polled(self, cluster, s3):
        cluster.apply(model("polled", chatTemplateURL="s3://open/polled"))
        assert "NoSuchKey" in condition(cluster, "polled", "InvalidTemplate")["message"]
        for word in ("one", "two"):
            s3.put_object(Bucket="open", Key="polled", Body=template(word).encode())
            child_with(cluster, "polled", word)
        s3.delete_object(Bucket="open", Key="polled")
        condition(cluster, "polled", "InvalidTemplate")
        child_with(cluster, "polled", "two")

    def test_the_child_is_kept_in_step_but_for_its_replicas(self, cluster):
        cluster.apply(model("kept", chatTemplate=template("one"), replicas=1, owner="me"))
        uid = child_with(cluster, "kept", "one")["metadata"]["uid"]
        cluster.kubectl("delete", "models", "kept", "--wait=false")
        eventually(lambda: (child(cluster, "kept") or {}).get("metadata", {}).get("uid", uid) != uid)
        cluster.kubectl(
            "patch", "models", "kept", "--type=merge", "-p", '{"spec": {"replicas": 5, "url": "hf://x/y"}}'
        )
        eventually(lambda: child(cluster, "kept")["spec"]["url"] != "hf://x/y")
        cluster.apply(model("kept", chatTemplate=template("two"), replicas=1))
        spec = child_with(cluster, "kept", "two")["spec"]
        assert (spec["replicas"], spec.get("owner")) == (5, None)

    def test_anothers_model_is_not_adopted(self, cluster):
        cluster.apply(
            {**model("theirs"), "apiVersion": "kubeai.org/v1"}, model("theirs", chatTemplate="chatml")
        )
        condition(cluster, "theirs", "NotOwned")
        assert "files" not in child(cluster, "theirs")["spec"]

    @pytest.mark.parametrize(
        ("spec", "cause"), [({"features": ["Flying"]}, "Flying"), ({"colour": 1}, "colour")]
    )
    def test_kubeais_own_refusal_is_shown(self, cluster, spec, cause):
        cluster.apply(model(cause.lower(), chatTemplate="chatml", **spec))
        assert cause in condition(cluster, cause.lower(), "Rejected")["message"]

    def test_a_tenant_reads_nothing_that_is_not_allowed(self, cluster, s3, tmp_path):
        (secret := tmp_path / "secret.jinja").write_text(template("secret"))
        s3.put_object(Bucket="open-not", Key="t", Body=secret.read_bytes())
        cluster.kubectl("create", "namespace", "other")
        cluster.kubectl("create", "configmap", "elsewhere", "-n", "other", f"--from-file=t={secret}")
        urls = [
            "s3://open-not/t",
            "s3://open/../open-not/t",
            "hf://a/b",
            "cm://other/elsewhere/t",
            "cm://elsewhere",
        ]
        texts = [str(secret), f"template:\n  chat: {secret.with_suffix('')}\n", f"FROM {secret}\n"]
        specs = [{"chatTemplateURL": url} for url in urls] + [{"chatTemplate": text} for text in texts]
        cluster.apply(*(model(f"tenant-{number}", **spec) for number, spec in enumerate(specs)))
        for number in range(len(specs)):
            condition(cluster, f"tenant-{number}", "InvalidTemplate")
            assert child(cluster, f"tenant-{number}") is None

    def test_an_idle_controller_writes_nothing(self, cluster):
        cluster.kubectl("delete", "chatmodels", "flying", "colour", "--ignore-not-found")
        cluster.apply(model("idle", "OLlama", chatTemplate="chatml"))
        condition(cluster, "idle", "Applied")
        before = cluster.writes()
        time.sleep(2)  # four polls
        assert cluster.writes() == before


def test_a_controller_that_is_killed_midway_finishes_when_it_returns(cluster):
    names = [f"many-{number}" for number in range(40)]
    cluster.apply(*(model(name, "OLlama", chatTemplate=template(name)) for name in names))
    with cluster.controller() as process:
        eventually(lambda: child(cluster, names[0]))
        process.kill()
    assert not all(child(cluster, name) for name in names)
    with cluster.controller():
        for name in names:
            condition(cluster, name, "Applied")
            child_with(cluster, name, name)


def test_corpus_manifests_keep_their_meaning(cluster):
    paths = [path for path in corpus_files("kubeai/*.yaml") if "kubeai.org_" not in path.name]
    for path in paths:
        text = convert_manifests(str(path), lossy=False).text
        cluster.kubectl("apply", "--server-side", "--dry-run=server", "-f", "-", text=text)
        written = list(yaml.safe_load_all(text))
        spec = written[0]["spec"]
        if spec.get("env", {}).pop(HASH_VARIABLE, None) and not spec["env"]:
            del spec["env"]
        # Their templates add text to content, so a list would fail.
        if path.name in ("kind-vllm-cpu.yaml", "opt-125m-cpu.yaml"):
            spec["args"].remove("--chat-template-content-format=string")
        assert written == list(filter(None, yaml.safe_load_all(path.read_text()))), path.name
    assert len(paths) == 7


def test_other_commands_read_configmaps_and_s3(cluster, aws, s3, tmp_path):
    cluster.apply(configmap("rendered", t=template("cm"), other="x"))
    s3.put_object(Bucket="open", Key="t.jinja", Body=b"\xef\xbb\xbf" + template("s3").encode())
    s3.upload_file(tiny_gguf(tmp_path / "m.gguf", template("gguf")), "open", "m.gguf")
    env = {**os.environ, **aws, "KUBECONFIG": str(cluster.admin)}
    expected = {"cm://rendered/t": "<cm>", "s3://open/t.jinja": "<s3>", "s3://open/m.gguf": "<gguf>"}
    expected |= {
        "cm://rendered": "name one of its keys",
        "cm://none": "not found",
        "s3://none/t": "NoSuchBucket",
    }
    for source, text in expected.items():
        done = subprocess.run(
            [sys.executable, "-m", "chatplate", "render", source, "-u", "Hi"],
            env=env,
            capture_output=True,
            text=True,
        )
        assert text in done.stdout + done.stderr and "Traceback" not in done.stderr
