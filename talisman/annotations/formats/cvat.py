"""CVAT's own XML, "for images" and "for video"."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from talisman.annotations.formats.common import (
    NO_CLASS,
    NOT_A_BOX,
    Corners,
    Format,
    Source,
    around_ellipse,
    class_name,
    declared_size,
    enclosing,
    is_set,
    mistake,
    moment,
    number,
    split_named,
    text_attributes,
    turned,
)
from talisman.annotations.records import Box, Record

EMPTY_TAG, REJECTED_TAG = "empty", "rejected"
HINT_LABEL = "talisman hint"
_WITH_AREA = (None, "any", "rectangle", "bbox", "polygon", "ellipse", "mask")  # the types of a label
_UNTOUCHED_SOURCES = ("auto", "file")  # CVAT changes it once a person moves or resizes the shape


def recognises(source: Source) -> bool:
    return isinstance(source.content, Element) and source.content.tag == "annotations"


def read(source: Source) -> list[Record]:
    records = [_image(source, image) for image in source.content.findall("image")] + _frames(source)
    updated_at = moment(source.content.findtext("meta/*/updated"))
    for record in records:
        record.updated_at = updated_at
    # Exported "for images", a video's frames have names that say only their number.
    if any((mode.text or "").strip() == "interpolation" for mode in source.content.iterfind("meta//mode")):
        for record in records:
            if re.fullmatch(r"frame_\d+(\.\w+)?", record.name):
                record.video = record.video or source.content.findtext("meta//source") or source.stem
    for label in source.content.iterfind("meta//labels/label"):
        name = class_name(label.findtext("name"))
        if label.findtext("type") in _WITH_AREA and name.lower() not in (EMPTY_TAG, REJECTED_TAG):
            source.classes.add(name)
    return records


def _image(source: Source, image: Element) -> Record:
    name = image.get("name", "").strip()
    if not name:
        raise mistake(source.path, f"image {image.get('id', '')}", "it has no name")
    size = _size(source, name, image.get("width"), image.get("height"))
    return _record(source, name, size, image.get("subset", ""), list(image))


def _frames(source: Source) -> list[Record]:
    """The frames that tracks pass through. The file does not list the others."""
    shapes: dict[tuple[str, str, int], list[Element]] = defaultdict(list)
    for track in source.content.findall("track"):
        for shape in track:
            frame = shape.get("frame", "").strip()
            if not (frame.isdecimal() and len(frame) < 12):
                raise mistake(source.path, f"track {track.get('id', '')}", "a shape has no frame number")
            shape.attrib = {**track.attrib, **shape.attrib}
            in_frame = shapes[track.get("subset", ""), track.get("task_id", ""), int(frame)]
            if not is_set(shape.get("outside")):
                in_frame.append(shape)
    records = []
    tasks = {task.findtext("id"): task for task in source.content.iterfind("meta//task")}
    for (subset, task_id, frame), in_frame in sorted(shapes.items()):
        meta = tasks.get(task_id) if task_id in tasks else source.content.find("meta")
        width, height, clip = (
            meta.findtext(f".//{path}") if meta is not None else None
            for path in ("original_size/width", "original_size/height", "source")
        )
        name = f"frame_{frame:06d}"
        records.append(_record(source, name, _size(source, name, width, height), subset, in_frame))
        records[-1].video = clip or task_id or source.stem
    return records


def _size(source: Source, name: str, width: str | None, height: str | None) -> tuple[int, int] | None:
    return declared_size(number(width or "0", source.path, name), number(height or "0", source.path, name))


def _record(
    source: Source, name: str, size: tuple[int, int] | None, subset: str, shapes: list[Element]
) -> Record:
    boxes, tags, attributes, touched = [], set(), {}, False
    for shape in shapes:
        label = class_name(shape.get("label"))
        values = {item.get("name", ""): item.text for item in shape.findall("attribute")}
        if label == HINT_LABEL:
            continue
        if shape.tag == "tag":
            tags.add(label.lower())
            attributes.update(text_attributes(values))
        elif (corners := _corners(source, name, shape)) and label:
            crowd = is_set(values.get("crowd")) or is_set(values.get("iscrowd"))
            boxes.append(Box(label, *corners, is_set(values.get("difficult")), crowd))
            touched |= shape.get("source") not in _UNTOUCHED_SOURCES
        else:
            source.counts[NO_CLASS if corners else NOT_A_BOX] += 1
    record = Record(
        name,
        size=size,
        attributes=attributes,
        split=split_named(subset) or split_named(source.stem) or source.folder_split,
        folders=source.near(f"images/{subset or source.stem}", "images", "../images"),
    )
    if REJECTED_TAG in tags:
        record.status = "rejected"
    elif EMPTY_TAG in tags:
        if touched:
            raise mistake(source.path, name, f"it is tagged {EMPTY_TAG!r} but a person drew boxes on it")
        record.status = "empty"
    elif boxes:
        record.status, record.boxes, record.prelabels_only = "labeled", boxes, not touched
    return record


def _corners(source: Source, name: str, shape: Element) -> Corners | None:
    """The box around a shape that has an area."""

    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key), source.path, f"{name}, {shape.tag} {key}") for key in keys]

    degrees = numbers("rotation")[0] if shape.get("rotation") else 0
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return turned((x1, y1, x2, y2), degrees)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return around_ellipse(x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "polygon":
        points = [point.partition(",")[::2] for point in shape.get("points", "").split(";")]
        place = f"{name}, polygon points"
        xs, ys = ([number(point[axis], source.path, place) for point in points] for axis in (0, 1))
        return enclosing(xs, ys)
    return None


FORMAT = Format("CVAT XML", recognises, read)
