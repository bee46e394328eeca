"""FiftyOne's own exports: `labels.json` of an image detection dataset, and `samples.json` of a whole one."""

from typing import Any

from talisman.annotations.formats.common import (
    NO_CLASS,
    ClassName,
    Entry,
    FileName,
    Format,
    Source,
    checked,
    confidence,
    is_set,
    mistake,
    split_named,
    text_attributes,
)
from talisman.annotations.records import Box, Record, Status

TRUTH = "ground_truth"


class _Detection(Entry):
    label: int | ClassName | None = None  # a number is a place in the list of classes
    bounding_box: tuple[float, float, float, float]  # left, top, width and height, as fractions
    confidence: Any = None
    iscrowd: Any = None
    difficult: Any = None
    attributes: dict[str, Any] | None = None


class _Detections(Entry):
    detections: list[_Detection] | None = None


class _Labels(Entry):
    classes: list[ClassName] | None = None
    labels: dict[str, list[_Detection] | None]


class _Sample(Entry):
    filepath: FileName
    tags: list[str] | None = None
    talisman_image_id: str | None = None


def recognises(source: Source) -> bool:
    """By the keys that only FiftyOne writes."""
    content = source.content if isinstance(source.content, dict) else {}
    samples, labels = content.get("samples"), content.get("labels")
    if isinstance(samples, list):
        return any(isinstance(sample, dict) and "filepath" in sample for sample in samples)
    lists = (each for each in labels.values() if isinstance(each, list)) if isinstance(labels, dict) else ()
    return any(isinstance(item, dict) and "bounding_box" in item for each in lists for item in each)


def read(source: Source) -> list[Record]:
    """A record for each sample. One whose labels are null has not been labelled."""
    if isinstance(source.content.get("samples"), list):
        return _read_samples(source, source.content["samples"])
    file = checked(_Labels, source.content, source.path, "")
    source.classes.update(file.classes or [])
    return [_record(source, name, found, file.classes or []) for name, found in file.labels.items()]


def _read_samples(source: Source, samples: list[Any]) -> list[Record]:
    described = [
        checked(_Sample, each, source.path, f"sample {n}") for n, each in enumerate(samples, start=1)
    ]
    fields = {
        name
        for sample in samples
        for name, value in sample.items()
        if isinstance(value, dict) and value.get("_cls") == "Detections"
    }
    if len(fields) > 1 and TRUTH not in fields:
        raise mistake(
            source.path, "", f"boxes are in {' and '.join(sorted(fields))}; keep one, or name it {TRUTH}"
        )
    field = fields.pop() if len(fields) == 1 else TRUTH
    records = []
    for sample, about in zip(samples, described, strict=True):
        found = checked(_Detections, sample.get(field) or {}, source.path, about.filepath).detections
        record = _record(source, about.filepath, found, [])
        record.image_id = about.talisman_image_id
        record.split = split_named(" ".join(about.tags or [])) or record.split
        record.attributes = text_attributes(
            {
                name: value.get("label") if isinstance(value, dict) else value
                for name, value in sample.items()
                if name != "filepath" and not name.startswith(("_", "talisman_"))
            }
        )
        records.append(record)
    return records


def _record(source: Source, name: str, found: list[_Detection] | None, classes: list[str]) -> Record:
    boxes = []
    for item in found or []:
        label = item.label
        if isinstance(label, str) and label.isdecimal() and classes and label not in classes:
            label = int(label)
        if isinstance(label, int):
            if not 0 <= label < len(classes):
                raise mistake(source.path, name, f"`classes` has no class {label}")
            label = classes[label]
        if not label:
            source.counts[NO_CLASS] += 1
            continue
        (x, y, width, height), flags = item.bounding_box, item.attributes or {}
        difficult, crowd = (
            is_set(item.difficult or flags.get("difficult")),
            is_set(item.iscrowd or flags.get("iscrowd")),
        )
        boxes.append(Box(label, x, y, x + width, y + height, difficult, crowd, confidence(item.confidence)))
    status: Status = "untouched" if found is None else "unmarked"
    return Record(name, boxes, relative=True, status=status, split=source.folder_split, folders=source.near())


FORMAT = Format("FiftyOne JSON", recognises, read)
