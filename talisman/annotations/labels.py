"""Read a label file, folder or zip file in whichever format it has."""

from collections import Counter
from pathlib import Path

from talisman.annotations.crops import read_crops
from talisman.annotations.formats import bdd, coco, cvat, fiftyone, label_studio, labelme, voc, yolo
from talisman.annotations.formats.common import Source, are_fractions
from talisman.annotations.records import Labels, Record
from talisman.annotations.tree import Tree
from talisman.media.scan import suffix_of
from talisman.support.errors import TalismanError
from talisman.support.files import printable

FORMATS = [voc.FORMAT, bdd.FORMAT, coco.FORMAT, cvat.FORMAT, label_studio.FORMAT]
FORMATS += [labelme.FORMAT, fiftyone.FORMAT, yolo.FORMAT]
FRACTIONS = "images whose boxes are in fractions of their sides, not in pixels, boxes scaled"

_LABEL_SUFFIXES = {".json", ".xml", ".yaml", ".yml", ".txt", ".data", ".names", ".labels"}


def read_labels(path: str | Path) -> Labels:
    """The labels as written. No image is opened."""
    with Tree(path) as tree:
        return read_tree(tree)


def read_tree(tree: Tree, or_crops: bool = False) -> Labels:
    """With `or_crops`, pictures that have no label file are taken as crops."""
    files = [tree.given]
    if tree.is_folder:
        # A folder or zip file that holds nothing but an export is that export, come back.
        files = _label_files(tree, with_exports=False) or _label_files(tree, with_exports=True)
        for known in FORMATS:
            files = known.narrow(tree, files)

    records: list[Record] = []
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}  # format -> its first file
    classes: set[str] = set()
    unrelated, results = set(), None
    for file in files:
        source = Source(tree, file, tree.parse(file), counts, classes)
        found = next((known for known in FORMATS if known.recognises(source)), None)
        if found is None:
            unrelated.add(file)
            results = file if coco.is_results_list(source.content) else results
            continue
        examples.setdefault(found.name, file)
        if len(examples) > 1:
            both = " and ".join(f"{name} ({example})" for name, example in examples.items())
            raise TalismanError(f"{tree.given} holds labels in both {both}. Give the file or folder of one.")
        records += _with_fractions_marked(list(map(_without_hints, found.read(source))), source)
    if not examples and results:
        raise TalismanError(
            f"{results} is a list of COCO results: a model's output, not labels. "
            "Give the COCO file with `images`, `annotations` and `categories`."
        )
    if not examples:
        if or_crops and (crops := read_crops(tree)):
            return crops
        names = ", ".join(known.name for known in FORMATS)
        raise TalismanError(
            f"Found no labels in {tree.given}. Give a label file or folder in one of: {names}."
        )
    _settle_splits(records)
    if tree.closed:
        counts[f"folders that cannot be read, such as {printable(tree.closed[0])}"] = len(tree.closed)
    files = sorted(tree.files_read.keys() - unrelated)
    return Labels(
        tree.given, next(iter(examples)), records, counts, files, sorted(classes - {"", cvat.HINT_LABEL})
    )


def _label_files(tree: Tree, with_exports: bool) -> list[str]:
    return [file for file in tree.walk(tree.given, with_exports) if suffix_of(file) in _LABEL_SUFFIXES]


def _without_hints(record: Record) -> Record:
    """A converter may have made a box of the outline that an export drew for annotators."""
    if any(box.label == cvat.HINT_LABEL for box in record.boxes):
        record.boxes = [box for box in record.boxes if box.label != cvat.HINT_LABEL]
        record.status = record.status if record.boxes else "unmarked"
    return record


def _with_fractions_marked(records: list[Record], source: Source) -> list[Record]:
    """Converters leave fractions in formats that want pixels. No object is a pixel wide, in the very corner."""
    in_pixels = [record for record in records if record.boxes and not record.relative]
    small = [
        record
        for record in in_pixels
        if all(-0.5 < value < 1.5 for box in record.boxes for value in box[1:5])
    ]
    if not any(are_fractions(box[1:5]) for record in small for box in record.boxes):
        return records
    for record in small:
        if any(max(box.x2, box.y2) > 1.05 for box in record.boxes):
            raise TalismanError(
                f"{source.path}: the boxes of {record.name} are fractions, but pass the image's edge, as they "
                "do when x and y are a box's centre. Write its top left corner, in pixels."
            )
        record.relative = True
    source.counts[FRACTIONS] += len(small)
    return records


def _settle_splits(records: list[Record]) -> None:
    """Benchmarks withhold their test labels; the validation split is then the one to score on."""
    has_test = any(record.split == "test" and record.boxes for record in records)
    for record in records:
        if record.split == "test" and not has_test and record.status == "unmarked":
            record.status = "untouched"
        elif record.split == "val":
            record.split = "train" if has_test else "test"
