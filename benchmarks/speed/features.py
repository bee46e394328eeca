"""Words, crops, predictions, exports and the page, on 100 and on all of BDD100K's images. All are embedded already."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.speed.generated_store import real_dataset
from benchmarks.speed.measure import Bench, Row, Timing, command, isolated, median, timed
from benchmarks.support import BIN, free_port, listens, started, wait_for, write_coco
from talisman import Miner, load_image
from talisman.data.split import draw_query
from talisman.data.tables import XYXY, Dataset
from talisman.data.targets import Target

Timings = Iterator[tuple[str, Timing]]
_WORDS, _SCREENFUL = "a bus at night", 24


def _write_inputs(bench: Bench, folder: Path, pool: Dataset, query: Dataset) -> None:
    for name in ("images", "crops/bus", "out"):
        (folder / name).mkdir(parents=True)
    for path in map(Path, pool.paths.values()):
        (folder / "images" / path.name).symlink_to(path)
    (folder / "out/store").symlink_to(bench.out / "bdd/store")
    write_coco(folder / "query.json", query)
    for number, box in enumerate(query.boxes.to_pylist()):
        crop = load_image(query.paths[box["image_id"]])[0].crop([round(box[corner]) for corner in XYXY])
        crop.save(folder / f"crops/bus/{number}.png")
    rng = np.random.default_rng(0)
    guesses = [
        {
            "image_id": Path(path).stem,
            "category_id": int(label),
            "bbox": rng.uniform(10, 150, 4).tolist(),
            "score": rng.random(),
        }
        for path in pool.paths.values()
        for label in rng.integers(2, size=20)
    ]
    (folder / "predictions.json").write_text(json.dumps(guesses))


def _commands(folder: Path) -> Timings:
    mine = ["talisman", "mine", "images", "--budget", 20, "--out", "out", "--words"]
    boxes, guesses = ["--query", "query.json"], ["--predictions", "predictions.json"]
    command(folder, *mine, *boxes)  # which scans the files
    yield "`mine --text`", command(folder, *mine, "--text", _WORDS)
    yield "`mine --query CROPS`", command(folder, *mine, "--query", "crops")
    yield (
        "`mine --predictions`",
        command(folder, *mine, *boxes, *guesses, "--classes", "bus,car", "--first-class-id", 0),
    )
    yield "`mine --query LABELS`", command(folder, *mine, *boxes)
    out = folder / "out"
    for form in ("yolo", "fiftyone"):
        yield (
            f"`labels export --format {form}`",
            command(out, "talisman", "labels", "export", "--format", form),
        )


def _python(folder: Path) -> list[tuple[str, Timing]]:
    miner = Miner(folder / "images", folder / "out")
    search = miner.search(folder / "query.json", words=True)
    timings = {"Python: the first `next(20)`": timed(lambda: search.next(20))}
    shown = timings["Python: the first `next(20)`"].result["image_id"].to_pylist()
    search.feedback(accepted=shown[:5], rejected=shown[5:])
    timings["Python: `next(20)` after feedback"] = timed(lambda: search.next(20))
    timings["Python: the same with `outline=False`"] = timed(lambda: search.next(20, outline=False))
    return [(work, replace(timing, result=None)) for work, timing in timings.items()]


def _page(folder: Path) -> Timings:
    port = free_port()
    explore = [BIN / "talisman", "explore", "images", "--out", "out", "--port", port, "--text", _WORDS]
    with (
        started(folder, *explore),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as page,
    ):

        def call(path: str, **body: Any) -> Any:
            return page.post(f"/api/{path}", json=body).raise_for_status().json()

        def answer(card: dict[str, Any], verdict: str) -> None:
            call(
                "answer",
                verdict=verdict,
                **{name: card[name] for name in ("id", "target", "score", "matched", "box")},
            )
            assert call("cards", count=_SCREENFUL)["cards"]

        first = timed(lambda: wait_for(lambda: listens(port) and call("cards", count=_SCREENFUL)["cards"]))
        cards = first.result
        timings = {
            "page: from the command to results": first,
            "page: an answer, and the next results": median(
                [timed(lambda n=n: answer(cards[n], ["yes", "no"][n % 2])) for n in range(7)]
            ),
            "page: a card's outline": median(
                [timed(lambda each=each: call("outline", id=each["id"])) for each in cards[7:12]]
            ),
            "page: a card's picture": median(
                [
                    timed(lambda each=each: page.get(f"/images/{each['id']}?side=640").raise_for_status())
                    for each in cards
                ]
            ),
        }
    return ((work, Timing(timing.seconds, 0)) for work, timing in timings.items())


def features(bench: Bench) -> Iterator[Row]:
    dataset, sizes = real_dataset(bench, "bdd"), []
    Miner(dataset.unlabeled(), bench.out / "bdd").embed(words=True)
    for pool in (dataset.only(sorted(dataset.image_ids)[:100]), dataset):
        folder = bench.scratch / str(len(pool))
        _write_inputs(bench, folder, pool, draw_query(dataset, [Target("bus")], 10, seed=0))
        sizes.append(dict([*_commands(folder), *isolated(_python, folder), *_page(folder)]))
    for work, timing in sizes[1].items():
        yield Row(f"{work}, {len(dataset):,} images", timing, "100 images", sizes[0][work])
