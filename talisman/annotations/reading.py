"""Read a labelled dataset: its labels joined with its image files."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from talisman.annotations.boxes import Placed, box_table, made_upright, same_shape
from talisman.annotations.labels import read_tree
from talisman.annotations.locating import ZIPPED, Located, locate_images
from talisman.annotations.records import Labels, Record, notes_of
from talisman.annotations.tree import Tree
from talisman.data.tables import IMAGES, Dataset
from talisman.media.scan import Skipped, scan_images, stat_file
from talisman.support.errors import TalismanError
from talisman.support.files import printable

MODEL_OUTPUT = "images whose boxes carry a confidence, so are a model's output and not people's labels"


@dataclass(frozen=True)
class Reading:
    dataset: Dataset
    skipped: list[Skipped]
    notes: list[str]


def read_dataset(path: str | Path, cache: Path | None = None, or_crops: bool = False) -> Reading:
    """The labelled images that can be read. `cache` is that of `scan_images`, `or_crops` of `read_tree`."""
    labels, located = read_and_locate(Path(path), or_crops)
    if not located.found:
        raise _no_images(labels, located)
    reading = join_images(labels, located, cache)
    if not len(reading.dataset):
        file, reason = reading.skipped[0]
        raise TalismanError(
            f"None of the images of {labels.source} can be used. The first, {file}: {reason}."
        )
    return reading


def read_and_locate(path: Path, or_crops: bool = False) -> tuple[Labels, Located]:
    with Tree(path) as tree:
        labels = read_tree(tree, or_crops)
        if not any(record.boxes for record in labels.images):
            found = "; ".join([f"images: {len(labels.images):,}", *labels.notes])
            raise TalismanError(
                f"{labels.source} is {labels.format} but holds no boxes ({found}). "
                "Give the labels for object detection."
            )
        return labels, locate_images(tree, labels)


def join_images(labels: Labels, located: Located, cache: Path | None) -> Reading:
    scan = scan_images([stat_file(path) for path in {path for _, path in located.found}], cache)
    ids, widths, heights = (scan.images[column].to_pylist() for column in ("image_id", "width", "height"))
    sizes = dict(zip(ids, zip(widths, heights, strict=True), strict=True))
    skipped = scan.skipped.copy()
    counts = labels.counts.copy()
    left_out = (record.status for record in labels.images if record.status in ("untouched", "rejected"))
    counts[MODEL_OUTPUT] += sum(record.is_model_output for record, _ in located.found)
    counts.update(f"{status} images, left out" for status in left_out)

    copies: dict[str, list[tuple[Record, str]]] = defaultdict(list)
    for record, path in located.found:
        if path not in scan.ids:
            continue
        size = sizes[scan.ids[path]]
        record = made_upright(record, path, size, counts)
        if record.size and not same_shape(record.size, size):
            declared, real = (f"{width}x{height}" for width, height in (record.size, size))
            skipped.append(Skipped(path, f"it is {real}, but its labels are for an image of {declared}"))
        else:
            copies[scan.ids[path]].append((record, path))

    rows, placed = [], []
    for image_id, entries in copies.items():
        record, path = entries[0] if len(entries) == 1 else _one_of(entries, counts)
        splits = {other.split for other, _ in entries}
        rows.append(
            {
                "image_id": image_id,
                "path": path,
                "width": sizes[image_id][0],
                "height": sizes[image_id][1],
                "split": next((split for split in ("test", "train") if split in splits), None),
                "video": record.video and printable(record.video),
                "attributes": record.attributes,
            }
        )
        placed.append(Placed(record, image_id, sizes[image_id]))
    dataset = Dataset(pa.Table.from_pylist(rows, IMAGES), box_table(placed, counts))
    skipped += [missing for _, missing in located.missing]
    counts["images skipped as missing or unusable"] = len(skipped)
    repeats = [sorted({path for _, path in entries}) for entries in copies.values() if len(entries) > 1]
    return Reading(dataset, skipped, notes_of(counts) + _note_repeats(repeats))


def _one_of(entries: list[tuple[Record, str]], counts: Counter[str]) -> tuple[Record, str]:
    """Of the entries for one image, the one with the most boxes; the test split's on a tie."""
    records = [record for record, _ in entries]
    counts["images in both splits, kept for test only"] += {"train", "test"} <= {r.split for r in records}
    differ = any(record.boxes != records[0].boxes for record in records)
    counts["duplicate images whose labels differ, the fuller kept"] += differ
    return max(entries, key=lambda entry: (len(entry[0].boxes), entry[0].split == "test"))


def _note_repeats(repeats: list[list[str]]) -> list[str]:
    if not repeats:
        return []
    return [f"duplicate images, each kept once: {len(repeats):,} (such as {' = '.join(repeats[0][:2])})"]


def _no_images(labels: Labels, located: Located) -> TalismanError:
    record, missing = located.missing[0]
    if missing.reason == ZIPPED:
        return TalismanError(f"The images of {labels.source} are inside it. Unzip it and give the folder.")
    return TalismanError(
        f"Found none of the {len(located.missing):,} images that {labels.source} names. "
        f"For {missing.file!r}, looked in {', '.join(record.folders)}: {missing.reason}. "
        "Put the images there, or write their paths relative to the label file."
    )
