"""The `preds` folder of MMDetection's `DetInferencer`: a JSON file for every image that was run."""

from typing import Any

from pydantic import FiniteFloat

from talisman.annotations.formats.common import Entry, checked, mistake
from talisman.annotations.tree import Tree
from talisman.detection.predictions.classes import model_classes
from talisman.detection.predictions.matching import name_of_file
from talisman.detection.predictions.records import Detection, Hints, ImageRecord, Run, Score


class _Instances(Entry):
    labels: list[int]
    scores: list[Score]
    bboxes: list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]]


def is_instances(content: Any) -> bool:
    """Whether parsed JSON is one image's predictions."""
    return isinstance(content, dict) and {"labels", "scores"} <= content.keys()


def read(tree: Tree, folder: str, files: list[str], hints: Hints) -> Run:
    """`folder` holds all of `files`. Classes count from 0, and boxes are corners in pixels."""
    images = []
    for file in files:
        found = checked(_Instances, tree.parse(file), file, "")
        if not len(found.labels) == len(found.bboxes) == len(found.scores):
            raise mistake(file, "", "`labels`, `scores` and `bboxes` differ in length")
        images.append(
            ImageRecord(name_of_file(file), list(map(Detection, found.labels, found.bboxes, found.scores)))
        )
    return Run("MMDetection inferencer", images, model_classes(tree, folder, hints.classes))
