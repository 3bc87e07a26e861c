"""Times 200 Models through the controller, against applying their children directly.

python -m benchmarks.controller KUBEAI_CRD_FILE
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.timing import duration, print_table
from chatplate.conversion.kubeai import convert_manifests
from tests.support.cluster import control_plane, eventually, model, template

COUNT = 200


def main(crd: str, folder: Path) -> None:
    rows = []
    with control_plane(folder) as cluster:
        cluster.install(crd)
        for kinds in (10, COUNT):
            ours = [
                model(f"m{kinds}-{n}", ("VLLM", "OLlama")[n % 2], chatTemplate=template(f"t{n % kinds}"))
                for n in range(COUNT)
            ]
            children = list(yaml.safe_load_all(convert_manifests(yaml.safe_dump_all(ours), lossy=False).text))
            start = time.perf_counter()
            cluster.apply(*children)
            direct = time.perf_counter() - start
            cluster.kubectl("delete", "--raw", "/apis/kubeai.org/v1/namespaces/default/models")
            with cluster.controller() as process:
                time.sleep(3)
                start = time.perf_counter()
                cluster.apply(*ours)
                # Listing them all is heavy enough to slow the server, so the last one is watched first.
                last = ours[-1]["metadata"]["name"]
                eventually(
                    lambda name=last: "status" in cluster.get("chatplate.dev", "chatmodels", name), 120
                )
                eventually(
                    lambda: all(
                        "status" in one for one in cluster.get("chatplate.dev", "chatmodels")["items"]
                    ),
                    120,
                )
                took = time.perf_counter() - start
                writes = cluster.writes()
                time.sleep(5)
                peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
                rows.append(
                    [
                        kinds,
                        duration(took),
                        f"{took / direct:.1f}x",
                        f"{int(peak) >> 10} MB",
                        int(cluster.writes() - writes),
                    ]
                )
            for group, plural in (("chatplate.dev", "chatmodels"), ("kubeai.org", "models")):
                cluster.kubectl("delete", "--raw", f"/apis/{group}/v1/namespaces/default/{plural}")
    print_table(
        ["Distinct templates", "200 Models", "Of applying directly", "Peak memory", "Writes when idle"], rows
    )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
