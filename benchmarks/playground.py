"""Times a key press in the playground's editor, until the new prompt is painted. Needs `chromium` on PATH.

python -m benchmarks.playground FOLDER    # on the largest .jinja file in FOLDER
"""

import shutil
import sys
from pathlib import Path
from statistics import median, quantiles

from playwright.sync_api import sync_playwright

from benchmarks.timing import print_table
from tests.support.servers import answers, free_port, running

KEYS = "the tide comes in twice a day"
PAUSE_MS = 150  # about 80 words a minute
WATCH = """() => {
  window.waits = [];
  let pressed;
  document.addEventListener("keydown", (event) => (pressed = event.timeStamp));
  new MutationObserver(() => requestAnimationFrame(() => waits.push(performance.now() - pressed)))
    .observe(document.getElementById("prompt"), { childList: true });
}"""


def main(folder: str) -> None:
    largest = max(Path(folder).glob("*.jinja"), key=lambda path: path.stat().st_size)
    url = f"http://127.0.0.1:{(port := free_port())}/"
    command = [sys.executable, "-m", "chatplate", "playground", largest, "--no-browser", "--port", port]
    rows = []
    with running(command, lambda: answers(url)), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for example in ("System", "Tools"):
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.goto(url)
            page.get_by_role("button", name=example, exact=True).click()
            page.get_by_label("Template", exact=True).press("Control+Home")
            page.wait_for_timeout(3000)
            page.evaluate(WATCH)
            for count, key in enumerate(KEYS, 1):
                page.keyboard.type(key)
                page.wait_for_timeout(PAUSE_MS)
                while page.evaluate("waits.length") < count:
                    page.wait_for_timeout(10)
            waits = page.evaluate("waits")
            rows.append([example, f"{median(waits):.0f} ms", f"{quantiles(waits, n=10)[-1]:.0f} ms"])
    print_table([f"Conversation ({largest.stat().st_size:,} bytes of template)", "Median", "9 in 10"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
