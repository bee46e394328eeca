"""Rare objects per label: target images among the first 100 shown, with no labelled set.

Defaults were chosen on the `tuning` tasks, and figures are reported on other classes.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, mean, median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torchvision.ops import box_iou

from benchmarks.support import FOLDERS, print_table, run, write_coco
from talisman import Miner, Search, load_image, read_dataset
from talisman.data.split import shuffled
from talisman.data.tables import XYXY, Dataset, rows_by_image, rows_except, xyxy_of
from talisman.data.targets import Target, assume_slices
from talisman.detection.files import DetectorFiles
from talisman.search.config import SelectionConfig
from talisman.search.query import Query
from talisman.support.files import read_json, write_json
from talisman.support.progress import track

NIGHT, RAIN = "@timeofday=night", "@weather=rainy"
# Each target, with the words that a person might type for it.
TASKS = {
    "reported": {
        "bus": "a bus",
        "bicycle": "a bicycle",
        "motorcycle": "a motorcycle",
        "rider": "a rider",
        f"bus{NIGHT}": "a bus at night",
        f"bicycle{NIGHT}": "a bicycle at night",
        f"motorcycle{NIGHT}": "a motorcycle at night",
        f"bus{RAIN}": "a bus in the rain",
    },
    "tuning": {
        "truck": "a truck",
        "pedestrian": "a pedestrian",
        f"pedestrian{NIGHT}": "a pedestrian at night",
        f"pedestrian{RAIN}": "a pedestrian in the rain",
        "pedestrian@scene=highway": "a pedestrian on a highway",
        f"truck{NIGHT}": "a truck at night",
        f"truck{RAIN}": "a truck in the rain",
        "truck@weather=snowy": "a truck in the snow",
    },
}
OUTLINED = {
    "voc": ["boat", "bottle", "bird", "cow", "sofa"],
    "bdd": ["bus", "bicycle", "motorcycle", "rider"],
}
_SHOWN, _EXAMPLES = 100, 10


class Draw:
    """One query of ten boxes. Only `hits`, which plays the person, ever sees the pool's labels."""

    def __init__(self, miner: Miner, dataset: Dataset, target: Target, seed: int) -> None:
        self.miner, self.target, self.objects = miner, target, target.objects(dataset)
        rows, rng = rows_by_image(self.objects), np.random.default_rng(seed)
        chosen = shuffled(rows, f"draw {seed}")[:_EXAMPLES]
        boxes = self.objects.take([rng.choice(rows[image_id]) for image_id in chosen])
        self.examples = Dataset(dataset.only(chosen).unlabeled(), boxes)
        self._holders = set(rows).difference(chosen)
        # As a person gives it: a label file that names the class, and says nothing of the slice.
        self.query = Query([Target(target.label)], self.examples)

    def search(self, query: Query, **options: object) -> Search:
        return self.miner.search(replace(query, pending=self.examples.images), **{"words": True, **options})

    def hits(self, search: Search, feedback: bool = False) -> int:
        found = 0
        for _ in range(10 if feedback else 1):
            shown = set(
                search.next(_SHOWN // 10 if feedback else _SHOWN, outline=False)["image_id"].to_pylist()
            )
            if feedback:
                search.feedback(sorted(shown & self._holders), sorted(shown - self._holders))
            found += len(shown & self._holders)
        return found

    def whole_image(self, words: str) -> int:
        """As other tools search: SigLIP 2's cosine of the whole image with the mean of three prompts."""
        store, pool = (
            self.miner.stores(SelectionConfig(words=True))[0],
            rows_except(self.miner.pool, self.examples.image_ids),
        )
        order = np.argsort(-store.read(pool, ["scene"]).scene.astype(np.float32) @ store.of_words([words])[0])
        return len(self._holders.intersection(pool["image_id"].take(order[:_SHOWN]).to_pylist()))

    def crops(self) -> int:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / self.target.label).mkdir()
            for number, box in enumerate(self.examples.boxes.to_pylist()):
                image = load_image(self.examples.paths[box["image_id"]])[0]
                corners = [round(box[corner]) + (corner in XYXY[2:]) for corner in XYXY]
                image.crop(corners).save(f"{folder}/{self.target.label}/{number}.png")
            return self.hits(self.search(Query.read(folder, str(self.target))))

    def released(self, command: str, images: Path) -> int:
        """`talisman mine`, as an earlier release has it."""
        out = self.miner.out / "released"
        out.mkdir(exist_ok=True)
        query = write_coco(out / "query.json", self.examples)
        run(out, command, "mine", images, "--query", query, "--budget", _SHOWN, "--out", out)
        return len(self._holders.intersection(pq.read_table(out / "picks.parquet")["image_id"].to_pylist()))


def methods(
    words: str, paper: Miner | None, arguments: argparse.Namespace
) -> dict[str, Callable[[Draw], int]]:
    def named(draw: Draw) -> Query:
        return Query([draw.target], assume_slices(draw.examples, [draw.target]))

    def renamed(draw: Draw, name: str) -> Query:
        boxes = draw.examples.boxes.set_column(1, "label", pa.repeat(name, _EXAMPLES))
        return Query([Target(name)], draw.examples.with_boxes(boxes))

    papers = {
        f"the paper's {name}": lambda draw, name=name: draw.hits(paper.search(draw.query, strategy=name))
        for name in ("flmi", "gcmi")
        if paper
    }
    images = arguments.data.absolute() / FOLDERS["bdd"] / "images"
    released = {"0.1.0": lambda draw: draw.released(arguments.released, images)} if arguments.released else {}
    return {
        "random": lambda draw: draw.hits(draw.search(draw.query, strategy="random")),
        **papers,
        **released,
        "boxes, words off": lambda draw: draw.hits(draw.search(draw.query, words=False)),
        "boxes, words off, feedback": lambda draw: draw.hits(draw.search(draw.query, words=False), True),
        "boxes": lambda draw: draw.hits(draw.search(draw.query)),
        "boxes, feedback": lambda draw: draw.hits(draw.search(draw.query), True),
        "boxes, slice named": lambda draw: draw.hits(draw.search(named(draw))),
        "boxes called class_3": lambda draw: draw.hits(draw.search(renamed(draw, "class_3"))),
        "crops, slice named": Draw.crops,
        "whole-image SigLIP 2": lambda draw: draw.whole_image(words),
        "words alone": lambda draw: draw.hits(draw.search(Query.read(None, texts=words))),
    }


def measure_yield(arguments: argparse.Namespace, miner: Miner, dataset: Dataset) -> None:
    paper = None
    if detector := DetectorFiles.given(arguments.config, arguments.checkpoint):
        paper = Miner(miner.pool, miner.out, embedder="detector", detector=detector)
    tasks, results = TASKS[arguments.tasks], {}
    for name, words in track(tasks.items(), "Tasks", len(tasks)):
        for seed in range(arguments.draws):
            draw, saved = (
                Draw(miner, dataset, Target.parse(name), seed),
                arguments.out / f"yields/{name} {seed}.json",
            )
            counts = read_json(saved) if saved.exists() else {}
            for method, count in methods(words, paper, arguments).items():
                if method in (arguments.methods or [method]):
                    counts[method] = counts[method] if method in counts else count(draw)
                    results.setdefault(method, {}).setdefault(name, []).append(counts[method])
            write_json(saved, counts)
    means = {method: [mean(counts) for counts in each.values()] for method, each in results.items()}
    rows = [
        [method, *map(float, each), geometric_mean(max(count, 0.1) for count in each)]
        for method, each in means.items()
    ]
    print_table(["method", *tasks, "geometric mean"], rows)


def measure_boxes(name: str, miner: Miner, dataset: Dataset) -> list[object]:
    """Of the hits among each task's first 30 picks, the IoU of the box with the nearest true object."""
    overlaps = []
    for label in OUTLINED[name]:
        draw = Draw(miner, dataset, Target(label), seed=0)
        picks, rows, truth = (
            draw.search(draw.query).next(30),
            rows_by_image(draw.objects),
            xyxy_of(draw.objects),
        )
        for image_id, box in zip(picks["image_id"].to_pylist(), xyxy_of(picks), strict=True):
            if image_id in rows:
                overlaps.append(
                    float(box_iou(torch.tensor(box[None]), torch.tensor(truth[rows[image_id]])).max())
                )
    return [name, len(overlaps), f"{median(overlaps):.2f}", f"{mean(each > 0 for each in overlaps):.0%}"]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="holds VOCdevkit/ and bdd100k/")
    options.add_argument(
        "--out", type=Path, default=Path("build/benchmarks"), help="finished work is kept here"
    )
    options.add_argument("--parts", nargs="+", choices=["yield", "boxes"], default=["yield", "boxes"])
    options.add_argument("--tasks", choices=TASKS, default="reported")
    options.add_argument("--draws", type=int, default=5)
    options.add_argument("--methods", nargs="+", help="only these rows")
    options.add_argument("--config", help="of a two-stage detector for BDD100K, for the paper's rows")
    options.add_argument("--checkpoint")
    options.add_argument("--released", help="the `talisman` command of 0.1.0, for its row")
    arguments, boxes = options.parse_args(), []
    for name in ("bdd", "voc") if "boxes" in arguments.parts else ("bdd",):
        dataset = read_dataset(arguments.data / FOLDERS[name], arguments.out / name / "scan.parquet").dataset
        miner = Miner(dataset.unlabeled().sort_by("image_id"), arguments.out / name)
        if name == "bdd" and "yield" in arguments.parts:
            measure_yield(arguments, miner, dataset)
        boxes += [measure_boxes(name, miner, dataset)] if "boxes" in arguments.parts else []
    if boxes:
        print_table(["dataset", "hits", "median IoU", "overlap an object"], boxes)


if __name__ == "__main__":
    main()
