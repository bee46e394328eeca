"""Match labels that came back from a labelling tool with the images that were handed out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from talisman.annotations.boxes import Placed, box_table, made_upright, same_shape
from talisman.annotations.formats import cvat
from talisman.annotations.identifying import identify
from talisman.annotations.records import Labels, Record, notes_of
from talisman.data.tables import IMAGES, Dataset, rows_except, rows_of
from talisman.media.copies import WHOLE, Frame
from talisman.media.images import UnreadableImageError
from talisman.support.errors import TalismanError

MODEL_OUTPUT = (
    "boxes with a confidence are a model's output, not a person's labels. Have them checked in a labelling "
    "tool, and import its export."
)
UNPADDED = "letterboxed copies, boxes moved onto the original"


@dataclass(frozen=True)
class Imported:
    """A label file's content, by image id."""

    dataset: Dataset  # the images whose status is "labeled" or "empty"
    prelabels: pa.Table  # the boxes of those whose status is "prelabeled"
    status: dict[str, str]  # a record's status, or "prelabeled"
    records: dict[str, Record]
    not_taken: dict[str, list[str]]  # why -> the records' names
    notes: list[str]


def match_images(
    labels: Labels,
    known: pa.Table,
    finished: bool = False,
    other_files: Iterable[tuple[str, str]] = (),
    trust_names: bool = False,
    exported: Mapping[str, str] | None = None,
) -> Imported:
    """An ambiguous name or a contradiction is an error, and nothing matches.

    With `finished`, an image with no boxes is empty. The other arguments are those of `identify`.
    """
    if labels.format == cvat.FORMAT.name and any(record.video for record in labels.images):
        raise TalismanError(
            f"{labels.source} is of a CVAT video, and has frame numbers in place of names. If the task was made "
            'from images, export it as "CVAT for images".'
        )
    # Some tools give each box that a person drew a confidence of 1.
    is_scored = any(box.score not in (None, 1) for record in labels.images for box in record.boxes)
    counts, not_taken = labels.counts.copy(), defaultdict(list)
    records: dict[str, Record] = {}
    images: dict[str, dict[str, Any]] = {}
    for record, identity in zip(
        labels.images, identify(labels, known, other_files, trust_names, exported), strict=True
    ):
        if is_scored and (record.is_model_output or _status(record) == "unmarked"):
            not_taken[MODEL_OUTPUT].append(record.name)  # a blank there is only the model's silence
        elif not identity.image:
            not_taken[identity.reason].append(record.name)
        elif record.disputed:
            raise TalismanError(
                f"{labels.source}: people labelled {record.name} differently. In Label Studio, mark one "
                "annotation as ground truth or delete the others, and export again."
            )
        else:
            image_id = identity.image["image_id"]
            images[image_id] = identity.image
            placed = _on_original(record, identity.image, identity.frame, labels.source, counts)
            records[image_id] = _agreed(records.get(image_id, placed), placed, labels.source)

    status = {image_id: _status(record) for image_id, record in records.items()}
    if finished:
        status = {image_id: "empty" if state == "unmarked" else state for image_id, state in status.items()}
    boxed = [
        Placed(record, image_id, (images[image_id]["width"], images[image_id]["height"]))
        for image_id, record in records.items()
        if status[image_id] in ("labeled", "prelabeled")
    ]
    boxes = box_table(boxed, counts)
    # An image whose every box was dropped is not thereby known to be empty.
    for image_id in {image.image_id for image in boxed}.difference(boxes["image_id"].to_pylist()):
        status[image_id] = "unmarked"
    done = [image_id for image_id, state in status.items() if state in ("labeled", "empty")]
    dataset = Dataset(
        pa.Table.from_pylist([images[image_id] for image_id in done], IMAGES), rows_of(boxes, done)
    )
    return Imported(dataset, rows_except(boxes, done), status, records, dict(not_taken), notes_of(counts))


def _status(record: Record) -> str:
    return "prelabeled" if record.prelabels_only else record.status


def _agreed(earlier: Record, later: Record, source: str) -> Record:
    """One image may be in two tasks. A task that no one finished contradicts nothing."""
    undecided = ("untouched", "unmarked", "prelabeled")
    if _status(later) in undecided:
        return earlier
    same = earlier.status == later.status and sorted(earlier.boxes) == sorted(later.boxes)
    if same or _status(earlier) in undecided:
        return later
    raise TalismanError(
        f"{source} labels one image twice, differently: as {earlier.name} and as {later.name}. "
        "Delete one of them and export again."
    )


def _on_original(
    record: Record, image: dict[str, Any], frame: Frame | None, source: str, counts: Counter[str]
) -> Record:
    """The record, such that scaling its boxes to the image's size puts them in the right place."""
    size = (image["width"], image["height"])
    if not record.boxes:
        return record
    if frame and frame != WHOLE and (record.size or record.relative):
        counts[UNPADDED] += 1
        return _unpadded(record, frame)
    try:
        record = made_upright(record, image["path"], size, counts)
        sideways = size[0] != size[1] and record.size == size[::-1]
    except UnreadableImageError:
        sideways = True
    if sideways:
        raise TalismanError(
            f"{source}: {record.name} was labelled on its side, and the image {image['path']} does not say "
            "which way it was turned. Label the exported copy, which is upright."
        )
    if record.size and not frame and not same_shape(record.size, size):
        raise TalismanError(
            f"{source}: {record.name} was labelled at {record.size[0]}x{record.size[1]}, and the image is "
            f"{size[0]}x{size[1]}. Only the labelled picture can show whether it was letterboxed or stretched: "
            "import the labels together with their pictures, or label the exported copies as they are."
        )
    return record


def _unpadded(record: Record, frame: Frame) -> Record:
    width, height = (1, 1) if record.relative or not record.size else record.size
    boxes = [
        box._replace(
            x1=(box.x1 / width - frame.x) / frame.width,
            y1=(box.y1 / height - frame.y) / frame.height,
            x2=(box.x2 / width - frame.x) / frame.width,
            y2=(box.y2 / height - frame.y) / frame.height,
        )
        for box in record.boxes
    ]
    return replace(record, boxes=boxes, relative=True, size=None)
