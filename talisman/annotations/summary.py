"""What a dataset holds, and which classes and slices are rare in it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import pyarrow as pa

from talisman.annotations.boxes import Placed, box_table
from talisman.annotations.reading import join_images, read_and_locate
from talisman.annotations.records import Record, notes_of
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.media.scan import Skipped

RARE_CLASS_SHARE = 0.5  # of the images that the median class is in
RARE_SLICE_SHARE = 0.03  # of all images
_MOST_VALUES_OF_A_SLICING = 30  # an attribute with more is a time or an id


@dataclass(frozen=True)
class Count:
    target: str
    images: int
    boxes: int
    test_images: int


@dataclass(frozen=True)
class Summary:
    format: str
    images: int
    boxes: int
    splits: dict[str, int]
    classes: list[Count]  # commonest first
    rare_classes: list[Count]  # rarest first, as are the slices
    rare_slices: list[Count]
    skipped: list[Skipped]
    notes: list[str]


def summarize(path: Path) -> Summary:
    """Count what `read_dataset` would read; if every image is missing, what the labels hold."""
    labels, located = read_and_locate(path)
    reading = join_images(labels, located, cache=None)
    if not located.found:
        counts = labels.counts.copy()
        dataset = _without_images([record for record, _ in located.missing], counts)
        missing = f"the images are missing, so the counts are of the labels alone: {len(dataset):,}"
        reading = replace(reading, dataset=dataset, notes=[missing, *notes_of(counts)])
    dataset = reading.dataset
    classes, slices = _count(dataset)
    typical = median(count.images for count in classes) if classes else 0
    return Summary(
        format=labels.format,
        images=len(dataset),
        boxes=dataset.boxes.num_rows,
        splits=dict(Counter(filter(None, dataset.images["split"].to_pylist()))),
        classes=sorted(classes, key=lambda count: -count.boxes),
        rare_classes=[count for count in classes if count.images < RARE_CLASS_SHARE * typical],
        rare_slices=[count for count in slices if count.images < RARE_SLICE_SHARE * len(dataset)],
        skipped=reading.skipped,
        notes=reading.notes,
    )


def _without_images(records: list[Record], counts: Counter[str]) -> Dataset:
    images = [
        {"image_id": str(row), "split": record.split, "attributes": record.attributes}
        for row, record in enumerate(records)
    ]
    placed = [Placed(record, str(row), None) for row, record in enumerate(records)]
    return Dataset.from_rows(images, []).with_boxes(box_table(placed, counts))


def _count(dataset: Dataset) -> tuple[list[Count], list[Count]]:
    """Every class, and every class under one attribute's value; each rarest first."""
    images = {row["image_id"]: row for row in dataset.images.to_pylist()}
    values = defaultdict(set)
    for image in images.values():
        for name, value in image["attributes"]:
            values[name].add(value)
    slicings = {name for name in values if 1 < len(values[name]) <= _MOST_VALUES_OF_A_SLICING}

    totals: dict[tuple, list[int]] = defaultdict(lambda: [0, 0, 0])
    per_image: pa.Table = dataset.boxes.group_by(["image_id", "label"]).aggregate([([], "count_all")])
    for row in per_image.to_pylist():
        image = images[row["image_id"]]
        # BDD100K writes "undefined" where it does not know.
        known = [(pair,) for pair in image["attributes"] if pair[0] in slicings and pair[1] != "undefined"]
        for conditions in [(), *known]:
            total = totals[row["label"], conditions]
            total[0] += 1
            total[1] += row["count_all"]
            total[2] += image["split"] == "test"
    classes: list[Count] = []
    slices: list[Count] = []
    for (label, conditions), total in sorted(totals.items(), key=lambda item: (item[1][0], item[0])):
        (slices if conditions else classes).append(Count(str(Target(label, conditions)), *total))
    return classes, slices
