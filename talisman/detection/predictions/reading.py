"""Predictions files, joined with the images that they are about."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from talisman.annotations.boxes import same_shape
from talisman.annotations.records import notes_of
from talisman.annotations.tree import Tree
from talisman.data.tables import DETECTIONS, XYXY, rows_of
from talisman.detection.predictions.formats import read_run
from talisman.detection.predictions.matching import ImageNames, name_of_file
from talisman.detection.predictions.records import Hints, ImageRecord, Run
from talisman.detection.predictions.table import Predictions
from talisman.support.errors import TalismanError
from talisman.support.files import digest

_FAR_OUTSIDE = 1.25  # times the image's size; a model that pads its input may overshoot a little
_MOST_FAR_OUTSIDE = 0.1  # of the boxes


@dataclass(frozen=True)
class PredictionsReading(Predictions):
    """Its detections are by image, and then surest first."""

    has_scores: bool  # if not, every score is 1
    format: str
    unmatched: list[str]  # names in the files that fit no image
    notes: list[str]  # for the user


def read_predictions(
    path: Path,
    images: pa.Table,
    *,
    classes: Sequence[str] | Path | None = None,
    first_class_id: int | None = None,
    annotations: Path | None = None,
    ran_on: Collection[str] | None = None,
    must_match: bool = True,
) -> PredictionsReading:
    """Read a file, folder or zip file of predictions for `images`, an IMAGES table.

    Give every image at once, since a name is only known to be ambiguous if both of its images are there.

    `classes` are the model's, in its order, or a file that lists them; by default one beside the predictions.
    `first_class_id` is the first class's number in Ultralytics' JSON, needed if the file does not show it.
    `annotations` is the file that COCO results refer to; by default the one beside them.
    `ran_on` holds the ids of exactly the images that the model was run on, if that is known. Ultralytics
    writes nothing for an image in which it finds nothing, so without it such an image may count as never run.
    With `must_match`, files that name none of the images are a mistake.
    """
    if first_class_id not in (None, 0, 1):
        raise TalismanError(f"--first-class-id is {first_class_id}. Give 0 or 1.")
    with Tree(path) as tree:
        run = read_run(tree, Hints(classes, first_class_id, annotations))
        images = images if ran_on is None else rows_of(images, ran_on)
        names = ImageNames(images)
        matched, unmatched = _match(run, names, tree.given)
        seen = {*matched, *_drawn(run, names, tree)} if ran_on is None else images["image_id"].to_pylist()
    if must_match and unmatched and not matched:
        raise TalismanError(
            f"None of the {len(unmatched):,} images that {tree.given} names, such as {unmatched[0]!r}, is among "
            "the images. Run the model on these images, under these names."
        )
    detections = _table(run, matched, images, tree.given)
    run.counts["names in the predictions that fit no image"] = len(unmatched)
    notes = notes_of(run.counts)
    if not run.has_scores:
        notes.append(
            "the predictions have no scores, so each counts as 1; Ultralytics' `save_conf` adds them"
        )
    known = list(dict.fromkeys(name for _, name in sorted(run.classes.items())))
    return PredictionsReading(
        detections, frozenset(seen), known, run.has_scores, run.format, unmatched, notes
    )


def _match(run: Run, names: ImageNames, source: str) -> tuple[dict[str, ImageRecord], list[str]]:
    matched: dict[str, ImageRecord] = {}
    unmatched = []
    for record in run.images:
        image_id = names.find(record.name, source)
        if image_id is None:
            unmatched.append(str(record.name))
        elif sorted(matched.setdefault(image_id, record).detections) != sorted(record.detections):
            raise TalismanError(
                f"{source} has different predictions for what seems one image: {matched[image_id].name} and "
                f"{record.name}. Give one run's files, or name their folders as the images' are."
            )
    return matched, unmatched


def _drawn(run: Run, names: ImageNames, tree: Tree) -> set[str]:
    """The images that the run left a drawing of. An unchanged copy of an image shows nothing."""
    with_predictions = {record.name for record in run.images}
    drawn: set[str] = set()
    for file in run.drawings:
        name = name_of_file(file)
        fitting = {} if name in with_predictions else names.candidates(name)
        if len(fitting) == 1 and digest(tree.read(file)) not in fitting:
            drawn.update(fitting)
    return drawn


def _table(run: Run, matched: dict[str, ImageRecord], images: pa.Table, source: str) -> pa.Table:
    ids, widths, heights = (images[column].to_pylist() for column in ("image_id", "width", "height"))
    sizes = dict(zip(ids, zip(widths, heights, strict=True), strict=True))
    for image_id, record in matched.items():
        if record.size and record.size != (1, 1) and not same_shape(record.size, sizes[image_id]):
            declared, real = ("{}x{}".format(*size) for size in (record.size, sizes[image_id]))
            raise TalismanError(
                f"{source}: the predictions for {record.name} are for an image of {declared}, but upright it "
                f"is {real}. Run the model on these images, and give their annotation file."
            )
    rows = [(image_id, record, found) for image_id, record in matched.items() for found in record.detections]
    if nameless := {found.class_id for _, _, found in rows if not run.classes.get(found.class_id)}:
        raise TalismanError(
            f"{source} uses class {max(nameless)}, which has no name: the {len(run.classes)} names are for "
            f"{min(run.classes, default=0)} to {max(run.classes, default=0)}. Give the model's own as --classes, "
            "or for COCO results its --annotations."
        )
    written = np.array([found.xyxy for _, _, found in rows]).reshape(-1, 4)
    limits = np.tile(np.reshape([sizes[image_id] for image_id, _, _ in rows], (-1, 2)), 2)
    units = np.tile(np.reshape([record.size or sizes[image_id] for image_id, record, _ in rows], (-1, 2)), 2)
    _check_scale(written, units, source)
    xyxy = (written * (limits / units)).clip(0, limits)
    has_area = (xyxy[:, 2:] > xyxy[:, :2]).all(1)
    run.counts["boxes with no area inside their image, passed over"] = int((~has_area).sum())
    columns = {
        "image_id": [image_id for image_id, _, _ in rows],
        "label": [run.classes[found.class_id] for _, _, found in rows],
        **dict(zip(XYXY, xyxy.T.astype(np.float32), strict=True)),
        "score": [found.score for _, _, found in rows],
    }
    table = pa.table(columns, DETECTIONS).filter(pa.array(has_area))
    return table.sort_by([("image_id", "ascending"), ("score", "descending")])


def _check_scale(xyxy: np.ndarray, limits: np.ndarray, source: str) -> None:
    """Both are (n, 4), in the file's own units."""
    if not len(xyxy):
        return
    if xyxy.max() <= _FAR_OUTSIDE and limits.min() > 1:
        raise TalismanError(
            f"{source} has boxes in fractions of the image, but its format means pixels. Write pixels."
        )
    if (xyxy > _FAR_OUTSIDE * limits).any(1).mean() > _MOST_FAR_OUTSIDE:
        raise TalismanError(
            f"Many boxes of {source} lie far outside their images. Run the model on these very images, "
            "not on larger copies."
        )
