"""A real Kubernetes control plane and a real MinIO, on loopback."""

import json
import ssl
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.servers import answers, free_port, program, running

DEPLOY = Path(__file__).parents[2] / "deploy"
TOKEN = "admin-token"


def eventually(look, seconds=30):
    """What `look` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"still {found!r} after {seconds} s"
        time.sleep(0.05)
    return found


class Cluster:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.admin = self.kubeconfig("admin", TOKEN)

    def kubeconfig(self, name, token):
        server = {"server": self.url, "certificate-authority": str(self.folder / "apiserver.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": server}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "default"}}],
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments, text=None):
        command = [
            program("kubectl"),
            "--kubeconfig",
            self.admin,
            "--cache-dir",
            self.folder / "cache",
            *arguments,
        ]
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *documents):
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})
        return self.kubectl("apply", "--server-side", "--validate=false", "-f", "-", text=items)

    def read(self, path):
        """The text at a path of the API, or None."""
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {TOKEN}"})
        with suppress(OSError):
            trust = ssl.create_default_context(cafile=self.folder / "apiserver.crt")
            with urllib.request.urlopen(request, context=trust, timeout=10) as answer:
                return answer.read().decode()

    def get(self, group, plural, name=""):
        return json.loads(self.read(f"/apis/{group}/v1/namespaces/default/{plural}/{name}") or "null")

    def writes(self):
        """How many requests have asked to change a Model or make an Event."""
        lines = [
            line for line in self.read("/metrics").splitlines() if line.startswith("apiserver_request_total{")
        ]
        return sum(
            float(line.rpartition(" ")[2])
            for line in lines
            if any(f'verb="{verb}"' in line for verb in ("APPLY", "PATCH", "POST", "PUT"))
            and any(f'resource="{kind}"' in line for kind in ("models", "chatmodels", "events"))
        )

    def install(self, kubeai_crd):
        self.kubectl("apply", "--server-side", "-f", kubeai_crd)
        self.kubectl("apply", "-k", DEPLOY)
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")

    @contextmanager
    def controller(self, *flags, env=None):
        """Under the shipped Role."""
        config = self.kubeconfig(
            "controller", self.kubectl("create", "token", "chatplate-controller").strip()
        )
        command = [sys.executable, "-m", "chatplate", "controller", *flags]
        with running(command, lambda: True, {"KUBECONFIG": str(config), **(env or {})}) as process:
            yield process


@contextmanager
def control_plane(folder):
    client, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    etcd = [program("etcd"), f"--data-dir={folder / 'etcd'}", f"--initial-cluster=default={peer}"]
    etcd += [f"--{flag}-client-urls={client}" for flag in ("listen", "advertise")]
    etcd += [f"--{flag}-peer-urls={peer}" for flag in ("listen", "initial-advertise")]
    apiserver, key, cluster = (
        program("kube-apiserver"),
        folder / "key.pem",
        Cluster(folder, f"https://127.0.0.1:{port}"),
    )
    subprocess.run([program("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
    flags = {
        "etcd-servers": client,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "cert-dir": folder,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": cluster.url,
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    with ExitStack() as stack:
        stack.enter_context(running(etcd, lambda: answers(f"{client}/health")))
        command = [apiserver, *(f"--{name}={value}" for name, value in flags.items())]
        process = stack.enter_context(
            running(command, lambda: cluster.read("/readyz") and cluster.read("/api/v1/namespaces/default"))
        )
        yield cluster
        process.kill()


@contextmanager
def minio(folder):
    """Yields the environment that points AWS clients at it."""
    address, secret = f"127.0.0.1:{free_port()}", "test-secret"
    env = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": "test",
        "MINIO_ROOT_PASSWORD": secret,
    }
    command = [program("minio"), "server", "--address", address, folder / "data"]
    with running(
        command, lambda: answers(f"http://{address}/minio/health/cluster"), {**env, "HOME": str(folder)}
    ):
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
        }


def model(name, engine="VLLM", **spec):
    url = "ollama://base" if engine == "OLlama" else "hf://facebook/opt-125m"
    spec = {"url": url, "engine": engine, "features": ["TextGeneration"], "resourceProfile": "cpu:1", **spec}
    return {"apiVersion": "chatplate.dev/v1", "kind": "Model", "metadata": {"name": name}, "spec": spec}


def configmap(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def template(word):
    return f"{{% for m in messages %}}<{word}>{{{{ m.role }}}}: {{{{ m.content }}}}</{word}>{{% endfor %}}"
