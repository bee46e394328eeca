"""LabelMe and X-AnyLabeling: a JSON file an image, with a list of shapes."""

import math
from typing import Any

from pydantic import Field

from talisman.annotations.formats.common import (
    NO_CLASS,
    NOT_A_BOX,
    ClassName,
    Corners,
    Entry,
    Format,
    Source,
    checked,
    confidence,
    declared_size,
    enclosing,
    is_set,
    mistake,
    text_attributes,
)
from talisman.annotations.records import Box, Record

_AREAS = {"rectangle", "mask", "circle", "polygon", "quadrilateral", "rotation", "oriented_rectangle"}


class _Shape(Entry):
    label: ClassName | None = None
    points: list[tuple[float, float]]
    shape_type: str | None = None  # the first versions had only polygons
    group_id: str | None = None
    score: Any = None
    difficult: Any = None
    flags: dict[str, Any] | None = None


class _File(Entry):
    shapes: list[_Shape]
    name: str | None = Field(None, alias="imagePath")
    width: float | None = Field(None, alias="imageWidth")
    height: float | None = Field(None, alias="imageHeight")
    flags: dict[str, Any] | None = None


def recognises(source: Source) -> bool:
    """By the two keys that every version writes."""
    return isinstance(source.content, dict) and {"shapes", "imagePath"} <= source.content.keys()


def read(source: Source) -> list[Record]:
    """The file's one image. Polygons of one class and group are the parts of one object."""
    file = checked(_File, source.content, source.path, "")
    objects: dict[Any, Box] = {}
    for position, shape in enumerate(file.shapes, start=1):
        kind = (shape.shape_type or "polygon").lower()
        if kind not in _AREAS or not shape.label:
            source.counts[NO_CLASS if kind in _AREAS else NOT_A_BOX] += 1
            continue
        if len(shape.points) < 2:
            raise mistake(source.path, f"shape {position}", f"a {kind} needs more than one point")
        corners = _corners(kind, shape.points)
        key = (shape.label, shape.group_id) if kind == "polygon" and shape.group_id else position
        if part := objects.get(key):
            corners = enclosing([*corners[0::2], part.x1, part.x2], [*corners[1::2], part.y1, part.y2])
        flags = shape.flags or {}
        difficult = is_set(shape.difficult) or is_set(flags.get("difficult"))
        crowd = is_set(flags.get("crowd")) or is_set(flags.get("iscrowd"))
        objects[key] = Box(shape.label, *corners, difficult, crowd, confidence(shape.score))
    return [
        Record(
            file.name or source.stem,
            list(objects.values()),
            declared_size(file.width, file.height),
            attributes=text_attributes(file.flags),
            split=source.folder_split,
            folders=source.near("../images", "images", ".."),
            stem=source.stem,
        )
    ]


def _corners(kind: str, points: list[tuple[float, float]]) -> Corners:
    if kind == "circle":
        (x, y), radius = points[0], math.dist(points[0], points[1])
        return x - radius, y - radius, x + radius, y + radius
    x1, y1, x2, y2 = enclosing([x for x, _ in points], [y for _, y in points])
    return (x1, y1, x2 + 1, y2 + 1) if kind == "mask" else (x1, y1, x2, y2)  # a mask's last pixel counts


FORMAT = Format("LabelMe JSON", recognises, read)
