"""Label Studio's JSON: tasks, each with the annotations that people submitted."""

import base64
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import AliasChoices, Field

from talisman.annotations.formats.common import (
    NO_CLASS,
    NOT_A_BOX,
    ClassName,
    Corners,
    Entry,
    Format,
    Source,
    around_ellipse,
    checked,
    declared_size,
    enclosing,
    mistake,
    moment,
    text_attributes,
    turned,
)
from talisman.annotations.handout import IMAGE_ID_KEY
from talisman.annotations.records import Box, Labels, Record
from talisman.media.images import IMAGE_SUFFIXES
from talisman.support.errors import TalismanError
from talisman.support.files import digest

DISPUTED = "tasks that people labelled differently, with none marked as ground truth"
SENT_BACK = "annotations that a reviewer rejected, passed over"

_SHAPES = ("rectangle", "polygon", "ellipse")
_ABOUT_A_REGION = ("labels", "choices", "textarea", "rating", "number", "taxonomy", "relation")
_LABEL_KEYS = AliasChoices(*(f"{shape}labels" for shape in _SHAPES), "labels")


class _Value(Entry):
    """Lengths are in per cent of the image's sides."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = Field(None, alias="radiusX")
    radius_y: float | None = Field(None, alias="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    labels: list[ClassName] | None = Field(None, validation_alias=_LABEL_KEYS)
    choices: list[Any] | None = None


class _Result(Entry):
    id: str | None = None
    type: str
    from_name: str | None = None
    original_width: float | None = None
    original_height: float | None = None
    value: _Value = _Value.model_validate({})


class _Annotation(Entry):
    id: str | None = None
    last_action: str | None = None  # the Enterprise edition's reviewers set it
    result: list[_Result] | None
    completed_by: Any = None
    was_cancelled: bool | None = Field(None, validation_alias=AliasChoices("was_cancelled", "skipped"))
    ground_truth: bool | None = None
    created_at: str | datetime | None = None
    updated_at: str | datetime | None = None

    @property
    def time(self) -> datetime | None:
        return moment(str(self.updated_at or self.created_at))

    @property
    def origin(self) -> str | None:
        """Ids start again on each server."""
        created = moment(str(self.created_at))
        return f"Label Studio {self.id} {created.timestamp():.0f}" if self.id and created else None


class _Task(Entry):
    data: dict[str, Any]
    annotations: list[_Annotation] | None = Field(
        None, validation_alias=AliasChoices("annotations", "completions")
    )


def _tasks(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


def recognises(source: Source) -> bool:
    tasks = [task for task in _tasks(source.content) if isinstance(task, dict)]
    if any("annotation_id" in task and "annotator" in task for task in tasks):
        raise TalismanError(
            f"{source.path} is Label Studio's JSON-MIN, which cannot tell a skipped task from an empty one. "
            "Export as JSON."
        )
    parts = {"annotations", "completions", "predictions"}
    return any(
        isinstance(task.get("data"), dict) and (parts & task.keys() or IMAGE_ID_KEY in task["data"])
        for task in tasks
    )


def read(source: Source) -> list[Record]:
    records = _records(_tasks(source.content), source.path, source.counts)
    for record in records:
        record.folders, record.split = source.near("images", "../images"), source.folder_split
    return records


def read_tasks(tasks: list[dict[str, Any]], source: str) -> Labels:
    """Tasks as the API returns them. A disputed one counts as untouched, so it holds up no other."""
    counts: Counter[str] = Counter()
    records = _records(tasks, source, counts)
    for record in records:
        if record.disputed:
            record.status, record.boxes, record.disputed = "untouched", [], False
    return Labels(source, FORMAT.name, records, counts)


def _records(tasks: list[Any], file: str, counts: Counter[str]) -> list[Record]:
    records = []
    for position, content in enumerate(tasks, start=1):
        place = f"task {content.get('id', position) if isinstance(content, dict) else position}"
        task = checked(_Task, content, file, place)
        record = _verdict(task.annotations or [], file, place, counts)
        record.image_id = str(task.data.get(IMAGE_ID_KEY) or "") or None
        record.name = _image_name(task.data) or record.image_id or ""
        if record.name.startswith("data:"):  # the picture itself, which no message may print
            record.image_id = record.image_id or _id_of_embedded(record.name)
            record.name = f"{record.image_id}.jpg" if record.image_id else f"the picture in {place}"
        if not record.name:
            raise mistake(file, place, "its data must name one image, best under the key 'image'")
        records.append(record)
    return records


def _id_of_embedded(picture: str) -> str | None:
    with suppress(ValueError):
        return digest(base64.b64decode(picture.partition(",")[2]))
    return None


def _image_name(data: dict[str, Any]) -> str | None:
    """The key is whatever the project's labelling interface calls it."""
    texts = {key: value for key, value in data.items() if isinstance(value, str) and value}
    texts = {key: text for key, text in texts.items() if not key.startswith("talisman_")}
    marks = ("data:image/", *IMAGE_SUFFIXES)
    images = [text for text in texts.values() if any(mark in text[:2000].lower() for mark in marks)]
    candidates = images or list(texts.values())
    return texts.get("image") or (candidates[0] if len(candidates) == 1 else None)


def _verdict(annotations: list[_Annotation], file: str, place: str, counts: Counter[str]) -> Record:
    """The ground truth if there is one, else the latest submission. One person's skip overrules no one."""
    counts[SENT_BACK] += sum(item.last_action == "rejected" for item in annotations)
    annotations = [item for item in annotations if item.last_action != "rejected"]
    annotations = sorted(annotations, key=lambda item: item.time or datetime.min.replace(tzinfo=UTC))
    if not annotations:
        return Record("", status="untouched")
    submitted = [item for item in annotations if not item.was_cancelled]
    if not submitted:
        return Record("", status="rejected", updated_at=annotations[-1].time)
    standing = [item for item in submitted if item.ground_truth] or submitted
    record = _annotation(standing[-1], file, place, counts)
    latest_of_each = {repr(item.completed_by): item for item in standing}
    opinions = (_annotation(item, file, place, Counter()) for item in latest_of_each.values())
    record.disputed = len(latest_of_each) > 1 and len({tuple(sorted(o.boxes)) for o in opinions}) > 1
    counts[DISPUTED] += record.disputed
    return record


def _annotation(annotation: _Annotation, file: str, place: str, counts: Counter[str]) -> Record:
    results = annotation.result or []
    # With separate <Rectangle> and <Labels> tags, a region is two results that share an id.
    labels_of = {result.id: result.value.labels for result in results if result.id and result.value.labels}
    sizes = (declared_size(result.original_width, result.original_height) for result in results)
    size = next(filter(None, sizes), None)
    boxes, choices = [], {}
    for result in results:
        shape = result.type.lower().removesuffix("labels")
        if shape in _SHAPES:
            labels = [label for label in result.value.labels or labels_of.get(result.id or "") or [] if label]
            boxes += [Box(label, *_corners(shape, result.value, size, file, place)) for label in labels]
            counts[NO_CLASS] += not labels
        elif result.from_name and result.value.choices and result.value.x is None:  # of the whole image
            choices[result.from_name] = ", ".join(map(str, result.value.choices))
        elif result.type.lower() not in _ABOUT_A_REGION:
            counts[NOT_A_BOX] += 1
    return Record(
        "",
        boxes,
        size,
        relative=True,
        status="unmarked" if results else "empty",
        attributes=text_attributes(choices),
        updated_at=annotation.time,
        origin=annotation.origin,
    )


def _corners(shape: str, value: _Value, size: tuple[int, int] | None, file: str, place: str) -> Corners:
    if shape == "polygon" and value.points:
        return enclosing([x / 100 for x, _ in value.points], [y / 100 for _, y in value.points])
    across, down = (value.radius_x, value.radius_y) if shape == "ellipse" else (value.width, value.height)
    if value.x is None or value.y is None or across is None or down is None:
        raise mistake(file, place, f"a {shape} has no position or size")
    if value.rotation and not size:
        raise mistake(file, place, f"a rotated {shape} has no original_width and original_height")
    # Angles hold in pixels, not in per cent.
    width, height = size or (1, 1)
    x, y, across, down = value.x * width, value.y * height, across * width, down * height
    if shape == "ellipse":
        x1, y1, x2, y2 = around_ellipse(x, y, across, down, value.rotation or 0)
    else:
        x1, y1, x2, y2 = turned((x, y, x + across, y + down), value.rotation or 0, pivot=(x, y))
    return x1 / width / 100, y1 / height / 100, x2 / width / 100, y2 / height / 100


FORMAT = Format("Label Studio JSON", recognises, read)
