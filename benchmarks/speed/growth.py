"""Ingest, evaluate and report at full BDD100K's size and at a tenth of it.

The images are tiny, and labels and detections are generated: decoding and inference cost the same for each
image, and would hide anything that does not.
"""

import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.speed.measure import Bench, Row, Timing, command, isolated
from talisman.data.tables import DETECTIONS, XYXY, Dataset, xyxy_of
from talisman.kinds import open_workspace
from talisman.support.files import digest
from talisman.support.parquet import write_table
from talisman.workspace.catalog import Catalog, write_dataset
from talisman.workspace.layout import Step

_CLASSES = ["car", "traffic sign", "traffic light", "pedestrian", "truck", "bus", "bicycle", "motorcycle"]
_SHARES = [0.56, 0.18, 0.145, 0.072, 0.024, 0.01, 0.006, 0.003]
_BOXES_PER_IMAGE = 18.6
_WITHOUT_INFERENCE = """
from talisman.cli.main import main
from talisman.support.parquet import read_table
from talisman.workspace.layout import Workspace

Workspace.detect = lambda *_: read_table("found.parquet")
main()
"""


def _tiny_jpeg(number: int) -> bytes:
    """32 x 32 pixels of noise, different for each number."""
    content, noise = io.BytesIO(), b"".join(digest(f"{number} {part}".encode()).encode() for part in range(8))
    Image.frombytes("L", (16, 16), noise).resize((32, 32)).save(content, "JPEG")
    return content.getvalue()


def _generate(folder: Path, count: int) -> None:
    rng, frames = np.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for number, boxes in enumerate(rng.poisson(_BOXES_PER_IMAGE, count)):
        (folder / f"images/{number}.jpg").write_bytes(_tiny_jpeg(number))
        corners = rng.uniform(0, 24, (boxes, 2))
        xyxy = np.hstack([corners, corners + rng.uniform(1, 8, (boxes, 2))]).round(3).tolist()
        flags = {"occluded": False, "truncated": False, "trafficLightColor": "NA"}
        labels = [
            {
                "id": str(place),
                "attributes": flags,
                "category": name,
                "box2d": dict(zip(XYXY, box, strict=True)),
            }
            for place, (name, box) in enumerate(
                zip(rng.choice(_CLASSES, boxes, p=_SHARES), xyxy, strict=True)
            )
        ]
        scene = {"timeofday": "night" if rng.random() < 0.4 else "daytime"}
        frames.append({"name": f"{number}.jpg", "attributes": scene, "labels": labels})
    (folder / "labels.json").write_text(json.dumps(frames))


def _detections(test: Dataset, seed: int) -> pa.Table:
    """Two loose guesses at each object."""
    rng, boxes = np.random.default_rng(seed), pa.concat_tables([test.boxes] * 2)
    xyxy = xyxy_of(boxes) + rng.uniform(-0.45, 0.45, (len(boxes), 4))
    return pa.table([boxes["image_id"], boxes["label"], *xyxy.T, rng.random(len(boxes))], schema=DETECTIONS)


def _prepare_evaluation(study: Path, step: Step) -> None:
    """On every image of the dataset."""
    workspace = open_workspace(study)
    everything = Catalog(workspace).read(workspace.data / "dataset")
    write_dataset(workspace.seed_data(0) / "test", everything)
    write_table(study / "found.parquet", _detections(everything, step.round))


def _measure(folder: Path, count: int) -> dict[str, Timing]:
    isolated(_generate, folder / "labels", count)
    study, options = folder / "study", ["--target", "pedestrian@timeofday=night", "--strategies", "random"]
    timings = {"`init`": command(folder, "talisman", "init", study, "--dataset", "labels", *options)}
    for stage in ("fingerprint", "ingest", "split"):
        timings[stage] = command(study, "talisman", "stage", stage)
    for stage in ("select", "label"):
        command(study, "talisman", "stage", stage, "--strategy", "random", "--round", 1)
    for step in (Step(0), Step(0, "random", 1)):
        isolated(_prepare_evaluation, study, step)
        options = ["--strategy", step.strategy, "--round", step.round] if step.strategy else []
        timings["evaluate"] = command(
            study, "python", "-c", _WITHOUT_INFERENCE, "stage", "evaluate", *options
        )
    return {**timings, "`report`": command(study, "talisman", "report")}


def growth(bench: Bench) -> Iterator[Row]:
    tenth, full = (_measure(bench.scratch / str(count), count) for count in (7_000, 70_000))
    for work, timing in full.items():
        note = f"{timing.seconds / tenth[work].seconds:.1f}x its time"
        yield Row(
            f"{work}, 70,000 images and 1.3 million boxes", timing, "a tenth of them", tenth[work], note
        )
