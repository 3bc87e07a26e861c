"""The whole `chatplate render model.gguf -u Hi` process, beside the `gguf` package's read of the file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import duration, print_table

TOKENS = 150_000
FILE_BYTES = 4 << 30  # sparse, so it takes no room

# In a process of its own, since a child's peak memory starts from its parent's.
WRITE = f"""
import sys, gguf
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_tokenizer_model("gpt2")
writer.add_token_list([f"word{{n}}" for n in range({TOKENS} - 2)] + ["<|im_start|>", "<|im_end|>"])
writer.add_token_types([1] * ({TOKENS} - 2) + [3, 3])
writer.add_token_merges([f"word {{n}}" for n in range({TOKENS})])
writer.add_eos_token_id({TOKENS} - 1)
writer.add_chat_template(
    "{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\\n{{{{ m.content + eos_token }}}}\\n{{% endfor %}}"
    "{{% if add_generation_prompt %}}<|im_start|>assistant\\n{{% endif %}}"
)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.close()
"""
SERVE = """
import mmap, time
from tests.support.sources import file_server
with file_server({"/model.gguf": mmap.mmap(0, 0, access=mmap.ACCESS_READ)}) as server:
    print(f"{server.url}/model.gguf", flush=True)
    time.sleep(300)
"""
READ = "import sys, gguf; gguf.GGUFReader(sys.argv[1]).fields['tokenizer.chat_template'].contents()"


def run(*arguments: str) -> tuple[float, float]:
    """A Python process's seconds, and its peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.gguf"))
        run("-c", WRITE, path)
        os.truncate(path, FILE_BYTES)
        with (
            open(path, "rb") as file,
            subprocess.Popen([sys.executable, "-c", SERVE], stdin=file, stdout=subprocess.PIPE) as server,
        ):
            url = server.stdout.readline().decode().strip()
            sources = {"render": [path], "render --no-fit": [path, "--no-fit"], "render, over HTTP": [url]}
            rounds = [
                [run("-m", "chatplate", "render", *given, "-u", "Hi") for given in sources.values()]
                for _ in range(15)
            ]
            server.terminate()
        results = dict(zip(sources, map(min, zip(*rounds, strict=True)), strict=True))
        theirs = results["gguf.GGUFReader"] = run("-c", READ, path)
    print_table(
        (f"{TOKENS:,} tokens", "time", "peak memory", "speed"),
        (
            (name, duration(seconds), f"{megabytes:.0f} MB", f"{theirs[0] / seconds:.1f}x")
            for name, (seconds, megabytes) in results.items()
        ),
    )


if __name__ == "__main__":
    main()
