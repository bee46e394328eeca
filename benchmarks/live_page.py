"""The live page in Chromium: how soon the ranking follows an answer, and the README's picture.

python -m benchmarks.live_page time IMAGES --out DIR --query LABELS     # DIR is new, or has only vectors
python -m benchmarks.live_page picture                                  # writes docs/explore.png
"""

import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks.support import BIN, started, wait_for, write_coco
from talisman.annotations.reading import read_dataset
from talisman.data.split import draw_query
from talisman.data.synthetic import generate
from talisman.data.targets import Target

ANSWERS = 60

# Resolves to the milliseconds from the next key to the new cards of the first ranking that knows of it.
_STOPWATCH = """() => {
    performance.clearResourceTimings();
    const first = (path, after) => performance.getEntriesByType("resource")
        .find((entry) => entry.name.endsWith(path) && entry.startTime >= after);
    window.elapsed = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
        new MutationObserver((_, observer) => {
            const answer = first("/answer", timeStamp);
            if (!(answer && first("/cards", answer.responseEnd))) return;
            observer.disconnect();
            resolve(performance.now() - timeStamp);
        }).observe(document.getElementById("grid"), { childList: true });
    }, { once: true, capture: true }));
}"""


def _cpu_ms(process: psutil.Process) -> float:
    return 1000 * sum(process.cpu_times()[:2])


def _rest(page: Page, server: psutil.Process) -> None:
    """Until the server has idled for half a second: it outlines new cards after each ranking."""
    before = -np.inf
    while (now := _cpu_ms(server)) - before > 15:
        before = now
        page.wait_for_timeout(500)


@contextmanager
def _results(*arguments: object) -> Iterator[tuple[Page, psutil.Process]]:
    """The page of `talisman explore`, with the best of the whole pool on it; and its server."""
    command = [BIN / "talisman", "explore", *arguments, "--port", 0]
    with (
        tempfile.TemporaryDirectory() as scratch,
        sync_playwright() as playwright,
        started(Path.cwd(), *command, log=f"{scratch}/log") as server,
    ):
        address = wait_for(lambda: re.findall(r"http://127\S+", server.log.read_text()))[0]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 720})
        page.set_default_timeout(0)
        page.goto(address)
        page.locator(".card .below").first.wait_for()
        page.locator("progress").first.wait_for(state="detached")
        page.keyboard.press("r")
        page.locator(".card .below").first.wait_for()
        _rest(page, server)
        yield page, server


def time_answers(*arguments: str) -> None:
    """Every third answer is a yes. Each is given once the page has come to rest."""
    waits, costs = [], []
    with _results(*arguments) as (page, server):
        for number in range(ANSWERS):
            page.evaluate(_STOPWATCH)
            before = _cpu_ms(server)
            page.keyboard.press("n" if number % 3 else "y")
            waits.append(page.evaluate("elapsed"))
            costs.append(_cpu_ms(server) - before)
            _rest(page, server)
        print(
            f"{page.locator('#pool').inner_text()}; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
        )
    for name, values in (("key to new cards", waits), ("the server's CPU time", costs)):
        median, high, most = np.percentile(values, [50, 95, 100])
        print(f"{name}: median {median:.0f} ms, 95th percentile {high:.0f} ms, most {most:.0f} ms")


def take_picture() -> None:
    """Of the demo's scenes, searched with one boxed motorcycle. The answers are the true ones."""
    target = Target("motorcycle")
    with tempfile.TemporaryDirectory() as scratch:
        generate(folder := Path(scratch) / "demo")
        scenes = read_dataset(folder).dataset
        query = write_coco(folder / "query.json", draw_query(scenes, [target], 1, seed=0))
        holders = set(target.objects(scenes)["image_id"].to_pylist())
        with _results(folder / "images", "--out", folder / "out", "--query", query, "--no-words") as (
            page,
            _,
        ):
            for _ in range(6):
                page.keyboard.press(
                    "y" if page.locator(".is-current").get_attribute("data-id") in holders else "n"
                )
            page.wait_for_timeout(3000)
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.resize((1200, 600), Image.Resampling.LANCZOS).save("docs/explore.png", optimize=True)


if __name__ == "__main__":
    {"time": time_answers, "picture": take_picture}[sys.argv[1]](*sys.argv[2:])
