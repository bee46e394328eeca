"""A JSON list of detections: COCO results, or Ultralytics' `predictions.json`, which looks the same."""

import posixpath
from typing import Any

from pydantic import FiniteFloat

from talisman.annotations.formats.common import ClassName, Entry, FileName, checked, declared_size, mistake
from talisman.annotations.tree import Tree
from talisman.detection.predictions.classes import model_classes
from talisman.detection.predictions.records import Detection, Hints, ImageRecord, Run, Score
from talisman.media.scan import absolute, suffix_of
from talisman.support.errors import TalismanError

_COCO_CLASS_COUNT = 80  # Ultralytics numbers these in a third way, from 1 to 90


class _Result(Entry):
    image_id: int | str
    file_name: str = ""
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    score: Score

    @property
    def detection(self) -> Detection:
        x, y, width, height = self.bbox
        return Detection(self.category_id, (x, y, x + width, y + height), self.score)


class _Image(Entry):
    id: int | str
    file_name: FileName
    width: float | None = None
    height: float | None = None


class _Category(Entry):
    id: int
    name: ClassName


class _Annotations(Entry):
    images: list[_Image]
    categories: list[_Category]


def is_results(content: Any) -> bool:
    """Whether parsed JSON is a list of detections, perhaps an empty one."""
    return isinstance(content, list) and all(
        isinstance(row, dict) and "image_id" in row for row in content[:1]
    )


def read(tree: Tree, file: str, content: list[Any], hints: Hints) -> Run:
    """As COCO results if there is an annotation file for them, and otherwise as Ultralytics'."""
    results = [checked(_Result, row, file, f"detection {at}") for at, row in enumerate(content, 1)]
    if hints.annotations:
        if not hints.annotations.is_file():
            raise TalismanError(f"There is no annotation file at {hints.annotations}. Check --annotations.")
        given = absolute(hints.annotations)
        return _coco(results, file, checked(_Annotations, tree.parse(given), given, ""), given)
    # Ultralytics' class numbers have nothing to do with an annotation file that happens to lie there.
    names_its_images = bool(results) and all(result.file_name for result in results)
    if not names_its_images and (beside := _annotations_beside(tree, file, results)):
        return _coco(results, file, *beside)
    has_stems = any(not str(result.image_id).isdecimal() for result in results)
    if names_its_images or has_stems or file.endswith("predictions.json"):
        return _ultralytics(tree, results, file, hints)
    raise TalismanError(
        f"{file} holds COCO results, whose numbers for images and classes mean nothing without the "
        "annotation file that the model was run on. Put that beside it, or give it as --annotations."
    )


def _annotations_beside(tree: Tree, file: str, results: list[_Result]) -> tuple[_Annotations, str] | None:
    folder, needed, fitting = posixpath.dirname(file), {str(result.image_id) for result in results}, []
    for name in sorted(tree.entries(folder)):
        other = f"{folder}/{name}"
        if other != file and suffix_of(name) == ".json" and not name.startswith(".") and tree.is_file(other):
            content = tree.parse(other)
            if isinstance(content, dict) and {"images", "categories"} <= content.keys():
                annotations = checked(_Annotations, content, other, "")
                if needed <= {str(image.id) for image in annotations.images}:
                    fitting.append((annotations, other))
    if any(annotations != fitting[0][0] for annotations, _ in fitting):
        raise TalismanError(
            f"{file} could be results for {' or '.join(other for _, other in fitting[:3])}. "
            "Give the one that the model was run on as --annotations."
        )
    return fitting[0] if fitting else None


def _coco(results: list[_Result], file: str, annotations: _Annotations, annotation_file: str) -> Run:
    """Results are for the whole annotation file, so its other images were run and hold nothing."""
    images = {
        str(image.id): ImageRecord(image.file_name, size=declared_size(image.width, image.height))
        for image in annotations.images
    }
    classes = {category.id: category.name for category in annotations.categories}
    if len(images) < len(annotations.images) or len(classes) < len(annotations.categories):
        raise mistake(annotation_file, "", "two images or two categories have the same id")
    for result in results:
        if str(result.image_id) not in images:
            raise TalismanError(
                f"{file} has a detection in image {result.image_id}, which {annotation_file} does not list. "
                "Give the annotation file that the model was run on as --annotations."
            )
        images[str(result.image_id)].detections.append(result.detection)
    return Run("COCO results", list(images.values()), classes)


def _ultralytics(tree: Tree, results: list[_Result], file: str, hints: Hints) -> Run:
    images: dict[str | int, ImageRecord] = {}
    for result in results:
        name = result.file_name or result.image_id
        images.setdefault(name, ImageRecord(name)).detections.append(result.detection)
    classes = model_classes(tree, posixpath.dirname(file), hints.classes)
    first = hints.first_class_id
    if first is None:
        first = _first_class_id({result.category_id for result in results}, classes, file)
    shift = first - min(classes)
    return Run("Ultralytics JSON", list(images.values()), {at + shift: name for at, name in classes.items()})


def _first_class_id(used: set[int], classes: dict[int, str], file: str) -> int:
    """0 or 1, if the numbers in use leave only one possible."""
    if not used or 0 in used:
        return 0
    if max(used) >= len(classes) and len(classes) != _COCO_CLASS_COUNT:
        return 1
    raise TalismanError(
        f"{file} does not show whether its classes count from 0, as Ultralytics' did before December 2024, "
        f"or from 1: class {min(used)} could be {classes.get(min(used))!r} or {classes.get(min(used) - 1)!r}. "
        "Say which with --first-class-id, or, if they are COCO's own numbers, give --annotations."
    )
