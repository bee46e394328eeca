"""AP at IoU 0.5, by class and by slice. hotcoco does the matching and the interpolation."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hotcoco import COCO, COCOeval, metrics

from talisman.data.tables import Dataset, among, xyxy_of
from talisman.data.targets import Target

_IMAGES_AT_ONCE = 1000  # hotcoco takes some 50 KB an image


@dataclass(frozen=True)
class ClassMatches:
    """One class's detections, less those on difficult or crowd boxes, and its objects."""

    detection_images: array = field(default_factory=lambda: array("q"))  # rows of the test set's images
    scores: array = field(default_factory=lambda: array("d"))
    hits: array = field(default_factory=lambda: array("b"))
    object_images: array = field(default_factory=lambda: array("q"))
    object_rows: array = field(default_factory=lambda: array("q"))  # rows of the test set's boxes
    object_scores: array = field(default_factory=lambda: array("d"))  # of the detection that found it, or 0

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
        repeats = copies[self.detection_images]
        scores, hits = (
            np.repeat(each, repeats).tolist() for each in (self.scores, np.array(self.hits, bool))
        )
        # Rounded because precision is divided by a little more than its count, leaving perfection at 0.999...
        return round(metrics.average_precision(scores, hits, objects, rec_thrs=recalls.tolist()), 12)


def match_detections(test: Dataset, detections: pa.Table) -> dict[str, ClassMatches]:
    """For each class of the test set, which detections hit an object."""
    classes = test.classes
    detections = detections.filter(
        pc.and_(among(detections["label"], classes), among(detections["image_id"], test.images["image_id"]))
    )

    def numbered(table: pa.Table, *extras: np.ndarray) -> Iterator[np.ndarray]:
        """Rows of (image, x, y, width, height, extras, class), for each part of the test set in turn."""
        xyxy = xyxy_of(table).astype(np.float64)
        images = pc.index_in(table["image_id"], test.images["image_id"]).to_numpy()
        labels = pc.index_in(table["label"], pa.array(classes, pa.string())).to_numpy()
        rows = np.column_stack([images, xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2], *extras, labels])
        order = np.argsort(images, kind="stable")
        cuts = np.searchsorted(images[order], np.arange(_IMAGES_AT_ONCE, len(test), _IMAGES_AT_ONCE))
        return (rows[part] for part in np.split(order, cuts))

    flags = (test.boxes[name].to_numpy() for name in ("difficult", "crowd"))
    parts = (
        numbered(test.boxes, np.arange(test.boxes.num_rows), *flags),
        numbered(detections, detections["score"].to_numpy()),
    )
    matches: dict[str, ClassMatches] = defaultdict(ClassMatches)
    for objects, found in zip(*parts, strict=True):
        for pair in _match(objects, found, len(classes)):
            _collect(pair, matches[classes[pair["category_id"]]])
    return matches


def _match(objects: np.ndarray, found: np.ndarray, class_count: int) -> Iterator[dict[str, Any]]:
    """hotcoco's verdicts for each pair of an image and a class."""
    # An area out of range has a box ignored at its plain IoU, as VOC does with difficult ones.
    annotations = [
        {
            "id": int(row) + 1,
            "image_id": int(image),
            "category_id": int(label),
            "bbox": xywh,
            "area": -1 if difficult else 1,
            "iscrowd": int(crowd),
        }
        for image, *xywh, row, difficult, crowd, label in objects.tolist()
    ]
    images = np.union1d(objects[:, 0], found[:, 0])
    truth = COCO(
        {
            "images": [{"id": int(image), "width": 1, "height": 1} for image in images],
            "categories": [{"id": number, "name": str(number)} for number in range(class_count)],
            "annotations": annotations,
        }
    )
    evaluator = COCOeval(truth, truth.load_res(found), "bbox")
    evaluator.params.iou_thrs, evaluator.params.max_dets = [0.5], [1000]
    evaluator.params.area_rng, evaluator.params.area_rng_lbl = [[0, 1e12]], ["all"]
    evaluator.evaluate()
    return filter(None, evaluator.eval_imgs)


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
    return score_matches(test, match_detections(test, detections), targets, interpolation)


def score_matches(
    test: Dataset, matches: dict[str, ClassMatches], targets: Sequence[Target], interpolation: str
) -> dict[str, Any]:
    """`score_detections`, of detections that are matched already."""

    def entry(target: Target) -> dict[str, Any]:
        inside, matched = slice_mask(test, target), matches[target.label]
        holders = np.array(matched.object_images)[inside[matched.object_images] > 0]
        return {
            "ap": matched.average_precision(inside, interpolation),
            "test_objects": len(holders),
            "test_images": int(inside.sum()),
            "test_images_with_object": len(np.unique(holders)),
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
