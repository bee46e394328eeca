"""Turn the boxes of a label file into sound ones, in the pixels of the upright image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from talisman.annotations.records import Record
from talisman.data.tables import BOXES
from talisman.media.images import SIDEWAYS, exif_orientation

REVERSED = "boxes with reversed corners, mended"
CLIPPED = "boxes past the image's edge, clipped"
DROPPED = "boxes with no area inside the image, dropped"
SPECKS = "boxes within the image's first pixel, dropped"
RESCALED = "images of another size than their labels declare, boxes scaled"
TURNED = "images labelled without their EXIF rotation, boxes turned"

_ROUNDING = 1e-4  # of a side: fractions with few digits cross the edge by this much


class Placed(NamedTuple):
    record: Record
    image_id: str
    size: tuple[int, int] | None  # of the upright image; None where it is not at hand


def same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one size is a scaled copy of the other, up to rounding."""
    (width, height), (other_width, other_height) = one, other
    return abs(width * other_height - height * other_width) <= max(width + height, other_width + other_height)


def made_upright(record: Record, path: str, size: tuple[int, int], counts: Counter[str]) -> Record:
    """Some tools ignore EXIF rotation. They give themselves away by declaring the stored size."""
    if not record.size or same_shape(record.size, size) or not same_shape(record.size[::-1], size):
        return record
    orientation = exif_orientation(path)
    if orientation not in SIDEWAYS:
        return record
    upright = replace(record, size=record.size[::-1])
    width, height = (1, 1) if record.relative else record.size
    if any(box.x2 > width * 1.02 or box.y2 > height * 1.02 for box in record.boxes):
        return upright  # these cannot have been drawn on the stored image, so only the size was wrong
    counts[TURNED] += 1
    upright.boxes = []
    for box in record.boxes:
        x1, x2 = (height - box.y2, height - box.y1) if orientation in (6, 7) else (box.y1, box.y2)
        y1, y2 = (width - box.x2, width - box.x1) if orientation in (7, 8) else (box.x1, box.x2)
        upright.boxes.append(box._replace(x1=x1, y1=y1, x2=x2, y2=y2))
    return upright


def box_table(images: Sequence[Placed], counts: Counter[str]) -> pa.Table:
    """A BOXES table. What had to be scaled, mended or dropped is added to `counts`."""
    boxes = [box for image in images for box in image.record.boxes]
    if not boxes:
        return BOXES.empty_table()
    owner = np.repeat(np.arange(len(images)), [len(image.record.boxes) for image in images])
    frames = np.array([_frame(image, counts) for image in images])[owner]
    sides, scales = frames[:, :2], frames[:, 2:]
    corners = np.array([box[1:5] for box in boxes], float)
    with np.errstate(over="ignore", invalid="ignore"):
        first, second = corners[:, :2] * scales, corners[:, 2:] * scales
        low, high = np.minimum(first, second), np.maximum(first, second)
        past_edge = ((low < -_ROUNDING * sides) | (high > (1 + _ROUNDING) * sides)).any(axis=1)
        low, high = low.clip(0, sides).astype(np.float32), high.clip(0, sides).astype(np.float32)
    kept = (high > low).all(axis=1) & np.isfinite(corners).all(axis=1)
    # Most likely these are fractions among pixels, and there is no telling.
    specks = kept & (high < 1.5).all(axis=1) & (sides > 2).all(axis=1)
    counts[SPECKS] += int(specks.sum())
    counts[DROPPED] += int((~kept).sum())
    kept &= ~specks
    counts[REVERSED] += int((kept & (first > second).any(axis=1)).sum())
    counts[CLIPPED] += int((kept & past_edge).sum())
    columns = [
        pa.array([image.image_id for image in images], pa.string()).take(owner),
        [box.label for box in boxes],
        *low.T,
        *high.T,
        [box.difficult for box in boxes],
        [box.crowd for box in boxes],
    ]
    return pa.table(columns, schema=BOXES).filter(kept)


def _frame(image: Placed, counts: Counter[str]) -> tuple[float, float, float, float]:
    """The image's width and height, and the factors that take the record's boxes there."""
    record = image.record
    width, height = image.size or record.size or ((1, 1) if record.relative else (np.inf, np.inf))
    if record.relative:
        return width, height, width, height
    if not record.size or record.size == (width, height):
        return width, height, 1, 1
    counts[RESCALED] += 1
    return width, height, width / record.size[0], height / record.size[1]
