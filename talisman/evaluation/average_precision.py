"""AP at IoU 0.5, by class and by slice. hotcoco does the matching and the interpolation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hotcoco import COCO, COCOeval, metrics

from talisman.datasets.tables import XYXY, Dataset, among, xyxy_of
from talisman.datasets.targets import Target

DETECTIONS = pa.schema(
    [
        ("image_id", pa.string()),
        ("label", pa.string()),
        *[(corner, pa.float32()) for corner in XYXY],
        ("score", pa.float32()),
    ]
)


@dataclass
class ClassMatches:
    """One class's detections, less those on difficult or crowd boxes, and its objects."""

    detection_images: list[int] = field(default_factory=list)  # rows of the test set's images
    scores: list[float] = field(default_factory=list)
    hits: list[bool] = field(default_factory=list)
    object_images: list[int] = field(default_factory=list)
    object_rows: list[int] = field(default_factory=list)  # rows of the test set's boxes
    object_scores: list[float] = field(default_factory=list)  # of the detection that found it, or 0

    def average_precision(self, copies: np.ndarray, interpolation: str) -> float | None:
        """Over `copies[i]` copies of each image i: 0 or 1 for a slice, any number for a bootstrap."""
        objects = int(copies[self.object_images].sum())
        if not objects:
            return None
        # Recall moves in steps of 1/objects, so the middle of each step gives the exact area.
        recalls = {
            "area": (np.arange(objects) + 0.5) / objects,
            "11-point": np.arange(11) / 10,
            "101-point": np.linspace(0, 1, 101),
        }[interpolation]
        scores, hits = (
            np.repeat(each, copies[self.detection_images]).tolist() for each in (self.scores, self.hits)
        )
        # Rounded because precision is divided by a little more than its count, leaving perfection at 0.999...
        return round(metrics.average_precision(scores, hits, objects, rec_thrs=recalls.tolist()), 12)


def match_detections(test: Dataset, detections: pa.Table) -> dict[str, ClassMatches]:
    classes = test.classes
    detections = detections.filter(
        pc.and_(among(detections["label"], classes), among(detections["image_id"], test.image_ids))
    )

    def numbered(table: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        xyxy = xyxy_of(table).astype(np.float64)
        images = pc.index_in(table["image_id"], test.images["image_id"].combine_chunks()).to_numpy()
        labels = pc.index_in(table["label"], pa.array(classes, pa.string())).to_numpy()
        return images, labels, np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])

    flags = (test.boxes[name].to_pylist() for name in ("difficult", "crowd"))
    rows = zip(*(each.tolist() for each in numbered(test.boxes)), *flags, strict=True)
    # An area out of range has a box ignored at its plain IoU, as VOC does with difficult ones.
    annotations = [
        {
            "id": row + 1,
            "image_id": image,
            "category_id": label,
            "bbox": xywh,
            "area": -1 if difficult else 1,
            "iscrowd": int(crowd),
        }
        for row, (image, label, xywh, difficult, crowd) in enumerate(rows)
    ]
    truth = COCO(
        {
            "images": [{"id": row, "width": 1, "height": 1} for row in range(len(test))],
            "categories": [{"id": number, "name": name} for number, name in enumerate(classes)],
            "annotations": annotations,
        }
    )
    images, labels, xywh = numbered(detections)
    found = truth.load_res(np.column_stack([images, xywh, detections["score"].to_numpy(), labels]))
    evaluator = COCOeval(truth, found, "bbox")
    evaluator.params.iou_thrs, evaluator.params.max_dets = [0.5], [1000]
    evaluator.params.area_rng, evaluator.params.area_rng_lbl = [[0, 1e12]], ["all"]
    evaluator.evaluate()

    matches: dict[str, ClassMatches] = defaultdict(ClassMatches)
    for pair in filter(None, evaluator.eval_imgs):
        _collect(pair, matches[classes[pair["category_id"]]])
    return matches


def _collect(pair: dict[str, Any], into: ClassMatches) -> None:
    for score, hit, ignored in zip(pair["dtScores"], pair["dtMatched"][0], pair["dtIgnore"][0], strict=True):
        if not ignored:
            into.detection_images.append(pair["image_id"])
            into.scores.append(score)
            into.hits.append(hit)
    score_of = dict(zip(pair["dtIds"], pair["dtScores"], strict=True))
    for number, finder, ignored in zip(pair["gtIds"], pair["gtMatches"][0], pair["gtIgnore"], strict=True):
        if not ignored:
            into.object_images.append(pair["image_id"])
            into.object_rows.append(number - 1)
            into.object_scores.append(score_of.get(finder, 0.0))


def slice_mask(test: Dataset, target: Target) -> np.ndarray:
    """1 for every image of the slice. Those without the class count too: false positives hide there."""
    return among(test.images["image_id"], target.slice_ids(test)).to_numpy().astype(np.int64)


def score_detections(
    test: Dataset, detections: pa.Table, targets: Sequence[Target], interpolation: str
) -> dict[str, Any]:
    """The AP part of `metrics.json`. AP is null where the test set has no such object."""
    matches = match_detections(test, detections)

    def entry(target: Target) -> dict[str, Any]:
        inside, matched = slice_mask(test, target), matches[target.label]
        holders = [image for image in matched.object_images if inside[image]]
        return {
            "ap": matched.average_precision(inside, interpolation),
            "test_objects": len(holders),
            "test_images": int(inside.sum()),
            "test_images_with_object": len(set(holders)),
        }

    classes = {name: entry(Target(name)) for name in test.classes}
    per_target = {str(target): entry(target) for target in targets}
    return {
        "iou": 0.5,
        "interpolation": interpolation,
        "test_images": len(test),
        "map": _mean_ap(classes),
        "target_ap": _mean_ap(per_target),
        "targets": per_target,
        "classes": classes,
    }


def _mean_ap(entries: dict[str, dict[str, Any]]) -> float | None:
    known = [entry["ap"] for entry in entries.values() if entry["ap"] is not None]
    return float(np.mean(known)) if known else None
