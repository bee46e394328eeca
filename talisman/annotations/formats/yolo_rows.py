"""What the numbers of a YOLO row mean.

After the class comes a box, a box with keypoints, or a polygon; then perhaps a confidence, and perhaps a
track id. No row says which, so a dataset's rows are judged together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talisman.annotations.formats.common import Corners, enclosing, mistake
from talisman.support.errors import TalismanError

_LARGEST_FRACTION = 2  # a box may cross the edge, but a value beyond this is in pixels
_ROWS_JUDGED = 200
_SAY_WHICH = (
    "Say which in data.yaml: `task: segment` for polygons, `task: detect` for boxes, "
    "or `kpt_shape: [<points>, <2 or 3>]` for keypoints"
)


class Row(NamedTuple):
    """One line of a label file, without its class."""

    file: str
    line: int
    values: tuple[float, ...]
    ends_in_integer: bool  # as written: `1`, not `1.0`


@dataclass(frozen=True)
class Layout:
    """What holds for all the rows of a dataset."""

    keypoint_values: int | None = None  # how many follow each box; None where long rows are polygons
    tracked: bool = False  # some rows surely end in a confidence and a track id


def layout_of(rows: Sequence[Row], keypoint_values: int | None, task: str) -> Layout:
    """The layout that the settings state, or else the one that the rows leave no doubt about."""
    if keypoint_values:
        return Layout(keypoint_values)
    long = [row for row in rows if len(row.values) > 5 and not _flagged_keypoints(row.values)]
    even = [row for row in long if len(row.values) % 2 == 0]
    tracked = any(_is_id(value) for row in even for value in row.values[-2:])
    if task in ("segment", "obb") or not long:
        return Layout(tracked=tracked)
    if task == "detect" and all(len(row.values) == 6 for row in long):
        return Layout(keypoint_values=0)
    sample = long[:: -(-len(long) // _ROWS_JUDGED)]
    lengths = [len(row.values) for row in long]
    counts = [_keypoints_in_box(row.values) for row in sample]
    if max(lengths) - min(lengths) <= 2 and np.mean([count > 0 for count in counts]) >= 0.8:
        outlines = [_points(_split(row, Layout(tracked=tracked))[0]) for row in sample]
        if np.mean([_crossings(outline) >= 2 for outline in outlines]) > 0.5:
            return Layout(max(set(counts) - {0}, key=counts.count))
        if not _are_surely_polygons(outlines):
            raise _ambiguous(long[0], "a polygon, or a box with keypoints")
    if not tracked and even and all(_may_end_in_first_track(row) for row in even):
        if len(even) < 3:
            raise _ambiguous(
                even[0], "a polygon that ends at the edge, or end in a confidence and a track id"
            )
        tracked = True
    if not tracked and len(long) >= 3 and set(lengths) == {6}:
        raise _ambiguous(long[0], "a triangle, as would all the others, or a box and two more numbers")
    return Layout(tracked=tracked)


def read_row(row: Row, layout: Layout) -> tuple[Corners, float | None]:
    """The box, in fractions of the image, and the confidence if there is one."""
    place = f"line {row.line}"
    if len(row.values) < 4:
        raise mistake(row.file, place, "expected a class and then x y width height, or a polygon's points")
    shape, rest = _split(row, layout)
    if max(shape) > _LARGEST_FRACTION:
        raise mistake(row.file, place, f"{max(shape):g} is not a fraction of the image's size, from 0 to 1")
    score = None
    if len(rest) == 2:  # one of the two is a track id
        score = rest[1] if rest[0].is_integer() and not rest[1].is_integer() else rest[0]
    elif len(rest) == 1 and not (row.ends_in_integer or _is_id(rest[0])):
        score = rest[0]
    if len(shape) > 4:
        return enclosing(shape[0::2], shape[1::2]), score
    x, y, width, height = shape
    return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), score


def _split(row: Row, layout: Layout) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The box or polygon, and what follows it and its keypoints."""
    values = row.values
    keypoints = _flagged_keypoints(values) if layout.keypoint_values is None else layout.keypoint_values
    if keypoints or layout.keypoint_values == 0:
        return values[:4], values[4 + keypoints :] if len(values) >= 4 + keypoints else values[4:]
    extra = len(values) % 2
    if (
        not extra
        and len(values) > 4
        and layout.tracked
        and (values[-1].is_integer() or values[-2].is_integer())
    ):
        extra = 2
    return values[: len(values) - extra], values[len(values) - extra :]


def _is_id(value: float) -> bool:
    return value >= 2 and value.is_integer()


def _may_end_in_first_track(row: Row) -> bool:
    """A polygon that meets the edge usually does so with more than its last number."""
    *shape, score, last = row.values
    return row.ends_in_integer and 0 < score < 1 and last in (0, 1) and last not in shape


def _flagged_keypoints(values: tuple[float, ...]) -> int:
    """How many values are keypoints with a visibility of 0, 1 or 2; 0 if the row is not of that kind."""
    flags = values[6::3]
    if not flags or not set(flags) <= {0, 1, 2}:
        return 0
    count = 3 * len(flags)
    is_sure = len(flags) > 1 and 2 in flags
    is_likely = (len(flags) > 1 or 2 in flags or not any(values[4:7])) and _inside(values, count, 3)
    return count if is_sure or is_likely else 0


def _keypoints_in_box(values: tuple[float, ...]) -> int:
    """How many values can be read as keypoints in the box that the first four would be; 0 if none can."""
    fits = [
        (count, step)
        for count in range(len(values) - 4, len(values) - 7, -1)
        for step in (2, 3)
        if count >= step
        and count % step == 0
        and _inside(values, count, step)
        and _spread(values, count, step)
    ]
    # A confidence and a track id would pass for one last keypoint that strays from the box.
    ending_inside = [fit for fit in fits if _inside(values[:4] + values[4 + fit[0] - fit[1] :], 2, 2)]
    return next(iter(ending_inside + fits), (0, 0))[0]


def _inside(values: tuple[float, ...], count: int, step: int) -> bool:
    """Whether nearly all keypoints lie in the box. Those that are absent are written as zeros, or below."""
    centre, size = np.array(values[:2]), np.array(values[2:4])
    points = np.reshape(values[4 : 4 + count], (-1, step))[:, :2]
    inside = (np.abs(points - centre) <= 0.6 * size).all(axis=1) | (points <= 0).all(axis=1)
    return bool((size > 0).all() and (np.abs(centre - 0.5) + size / 2 < 0.6).all() and inside.mean() >= 0.8)


def _spread(values: tuple[float, ...], count: int, step: int) -> bool:
    """Whether the keypoints take up some of the box. A small polygon huddles at its first corner."""
    points = np.reshape(values[4 : 4 + count], (-1, step))[:, :2]
    points = points[(points > 0).any(axis=1)]
    return not len(points) or bool((np.abs(points - values[:2]) > 0.15 * np.array(values[2:4])).any())


def _points(shape: tuple[float, ...]) -> np.ndarray:
    """A polygon's corners, as complex numbers."""
    return np.array(shape[0::2]) + 1j * np.array(shape[1::2])


def _crossings(outline: np.ndarray) -> int:
    """How often the outline crosses itself. Keypoints, joined in their order, do so again and again."""
    starts = outline[:1000]
    edges = np.roll(starts, -1) - starts
    sides = (edges.conj()[:, None] * (starts[None] - starts[:, None])).imag  # (edges, corners)
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-18
    return int((straddles & straddles.T).sum()) // 2


def _are_surely_polygons(outlines: list[np.ndarray]) -> bool:
    """Whether the outlines are more orderly than keypoints would be by chance."""
    if all(map(_is_orderly, outlines)):
        return True
    corners_to_spare = sum(len(each) - 3 for each in outlines)
    return corners_to_spare >= 12 and np.mean([_crossings(each) > 0 for each in outlines]).item() < 0.1


def _is_orderly(outline: np.ndarray) -> bool:
    """Closed, a rotated box, convex, or long without a crossing."""
    if outline[0] == outline[-1]:
        return True
    if len(outline) <= 4:
        return len(outline) == 4 and bool(abs(outline[0::2].sum() - outline[1::2].sum()) < 0.002)
    edges = np.roll(outline, -1) - outline
    turns = (edges.conj() * np.roll(edges, -1)).imag
    return not _crossings(outline) and bool(len(outline) >= 8 or (turns >= 0).all() or (turns <= 0).all())


def _ambiguous(row: Row, readings: str) -> TalismanError:
    return TalismanError(f"{row.file}, line {row.line}: these numbers could be {readings}. {_SAY_WHICH}.")
