"""How well `chatplate fix` repairs real templates, judged by the real engines.

python -m benchmarks.fix CORPUS/jinja [--every N] [--parts shapes masks llama vllm]
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import chatplate
from tests.support import models, repairs

PARTS = ("shapes", "masks", "llama", "vllm")


def shapes(sources, fixed):
    counts = Counter()
    for name, source in sources.items():
        if not any(repairs.is_whole(text, "string content") for text in (source, fixed[name])):
            continue  # it needs variables, media or tools before it renders any chat
        template = chatplate.Template(source, special_tokens=repairs.TOKENS)
        whole = [repairs.is_whole(source, shape) for shape in repairs.SHAPES]
        damaged = [shape for shape in repairs.SHAPES if not repairs.is_whole(fixed[name], shape)]
        changed = repairs.changed_prompts(template, fixed[name])
        counts.update(
            templates=1, shapes=len(whole), before=sum(whole), damaged=len(damaged), changed=len(changed)
        )
        if damaged or changed:
            print(f"  {name}: damaged {damaged}, changed {changed}", file=sys.stderr)
    before, after = counts["before"] / counts["shapes"], 1 - counts["damaged"] / counts["shapes"]
    print(f"transformers: {before:.1%} of shapes whole before, {after:.1%} after; {dict(counts)}")


def masks(sources, folder):
    counts = Counter()
    for number, (name, source) in enumerate(sources.items()):
        verdict = repairs.compare_masks(repairs.folder_for(source, folder / str(number)))
        counts[verdict] += 1
        if verdict == "different":
            print(f"  {name}: masks differ", file=sys.stderr)
    print(f"masks: {dict(counts)}")


def engine(title, read, tokens, sources, fixed):
    counts = Counter()
    for name, source in sources.items():
        before = read(source)
        after = before and read(fixed[name])
        different = repairs.engine_differences(source, fixed[name], before, after, tokens)
        lost = before.detected - after.detected if after else ()
        counts["left out" if different is None else "different" if different else "same"] += 1
        counts.update(f"lost {one}" for one in lost)
        if different or lost or (before and not after):
            print(f"  {name}: {different if after else 'does not start'} {lost or ''}", file=sys.stderr)
    print(f"{title}: {counts['same'] / (counts['same'] + counts['different']):.1%} the same; {dict(counts)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=8)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS[:2])
    options = parser.parse_args()
    sources = {
        path.name: path.read_text("utf-8") for path in sorted(options.folder.iterdir())[:: options.every]
    }
    fixed, seconds = {}, []
    for name, source in sources.items():
        start = time.process_time()
        try:
            fixed[name] = chatplate.fix(chatplate.Template(source, special_tokens=repairs.TOKENS)).text
        except chatplate.ConversionError:  # it renders no chat without variables of its own
            fixed[name] = source
        seconds.append(time.process_time() - start)
    lines = statistics.median(
        fixed[name].count("\n") - source.count("\n") for name, source in sources.items()
    )
    print(
        f"fix: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s; adds {lines:.0f} lines"
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if "shapes" in options.parts:
            shapes(sources, fixed)
        if "masks" in options.parts:
            masks(sources, folder)
        if "llama" in options.parts:
            models.tiny_gguf(model := folder / "tiny.gguf", add_bos=False)
            engine(
                "llama-server",
                lambda s: repairs.in_llama_server(model, s),
                repairs.TINY_TOKENS,
                sources,
                fixed,
            )
        if "vllm" in options.parts:
            with repairs.vllm_renderer(models.smollm2_folder()) as read:
                engine("vLLM", read, repairs.SMOLLM2_TOKENS, sources, fixed)


if __name__ == "__main__":
    main()
