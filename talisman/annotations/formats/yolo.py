"""YOLO, in Ultralytics' and Darknet's layouts: a text file an image, and one file of class names."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from talisman.annotations.formats.common import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    ClassName,
    Entry,
    Format,
    Source,
    checked,
    class_name,
    mistake,
    number,
    twin_folders,
)
from talisman.annotations.formats.yolo_rows import Row, layout_of, read_row
from talisman.annotations.records import Box, Record
from talisman.annotations.tree import Tree
from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.scan import suffix_of
from talisman.support.errors import TalismanError

UNLISTED = "label files in none of the splits, left out"
LISTED_BUT_ABSENT = "listed images with neither a file nor labels, passed over"

_ROW = re.compile(r"\d+(\.0*)?(\s+[-+.,\deE]+){4,}")
_NAMES_KEY = re.compile(rb"(^|[{,\r]|\xef\xbb\xbf)[ \t]*[\"']?names[\"']?\s*[:=]", re.MULTILINE)
_TXT_FOLDERS = ("labels", "label", "annotations")


class _Settings(Entry):
    """Of `data.yaml`, or Darknet's `obj.data`."""

    names: dict[int, ClassName]
    path: str = ""
    train: list[str] = []
    val: list[str] = []
    test: list[str] = []
    kpt_shape: tuple[int, int] | None = None
    task: str = ""


def _rank(tree: Tree, file: str) -> int:
    """How fully the file describes a dataset; 0 if not at all."""
    suffix = suffix_of(file)
    if suffix in (".yaml", ".yml", ".data"):
        # By its text, so that an unrelated file need not be valid.
        describes = _NAMES_KEY.search(tree.read(file))
        return (2 if suffix == ".data" else 3) if describes else 0
    return int(suffix in (".names", ".labels") or file.lower().endswith("/classes.txt"))


def _is_label_file(tree: Tree, file: str) -> bool:
    if suffix_of(file) != ".txt":
        return False
    lines = tree.read(file).decode("utf-8-sig", errors="replace").splitlines()
    first_line = next(filter(None, (line.partition("#")[0].strip() for line in lines)), "")
    return bool(_ROW.fullmatch(first_line)) if first_line else "/labels/" in file.lower()


def recognises(source: Source) -> bool:
    tree, path = source.tree, source.path
    return bool(_rank(tree, path)) or (suffix_of(path) == ".txt" and path == tree.given)


def narrow(tree: Tree, files: list[str]) -> list[str]:
    """One description stands for everything below it. A folder of labels may have it further up."""
    ranks = {file: rank for file in files if (rank := _rank(tree, file))}
    chosen: list[str] = []
    for file in sorted(ranks, key=lambda file: (file.count("/"), -ranks[file], "/data.y" not in file)):
        if not any(file.startswith(posixpath.dirname(other) + "/") for other in chosen):
            chosen.append(file)
    others = [file for file in files if suffix_of(file) in (".json", ".xml")]
    if bool(chosen) != bool(others):
        return chosen + others
    example = next((file for file in files if _is_label_file(tree, file)), None)
    if example is None:
        return others  # at most a list of classes, beside another format's labels
    return chosen + others or [_description_above(tree, example)]


def _description_above(tree: Tree, file: str) -> str:
    folder = file
    for _ in range(4):
        folder = posixpath.dirname(folder)
        files = [f"{folder}/{name}" for name, is_folder in tree.entries(folder).items() if not is_folder]
        ranked = [(-_rank(tree, other), other) for other in files if "/." not in other.removeprefix(folder)]
        if ranked and min(ranked)[0]:
            return min(ranked)[1]
    raise TalismanError(
        f"{file} has no class names near it. For YOLO labels, put data.yaml or classes.txt beside them."
    )


def read(source: Source) -> list[Record]:
    tree, asked = source.tree, source.tree.given
    path = source.path if _rank(tree, source.path) else _description_above(tree, source.path)
    settings, folder = _settings(tree, path), posixpath.dirname(path)
    source.classes.update(settings.names.values())
    if not asked.startswith(folder + "/") or asked == path:
        splits = _listed_files(source, path, settings) or dict.fromkeys(tree.walk(folder))
    else:  # one label file, or one folder of a dataset
        splits = dict.fromkeys(tree.walk(asked) if tree.is_folder else [asked])

    # An image and its label file. Two images with one stem share theirs.
    pairs = [(file, _label_file_of(tree, file)) for file in splits if suffix_of(file) in IMAGE_SUFFIXES]
    taken = {label_file for _, label_file in pairs}
    alone = (file for file in splits if file not in taken)
    pairs += [(file, file) for file in alone if file == asked != path or _is_label_file(tree, file)]
    boxes = _boxes(tree, [file for _, file in pairs if file], settings, path)
    records = []
    for file, label_file in pairs:
        place, name = posixpath.split(file)
        split = splits[file] or Source(tree, file, None, source.counts).folder_split
        names, folders = [name], [place]
        if file == label_file:
            folders += twin_folders(tree, place, LABEL_FOLDERS, IMAGE_FOLDERS)
            names = _namesakes(tree, name[:-4], folders)
        for name in names:
            records.append(
                Record(
                    name,
                    boxes.get(label_file or "", [])[:],
                    relative=True,
                    split=split,
                    folders=tuple(folders),
                )
            )
            if not label_file and _has_no_label_folder(tree, place):
                records[-1].status = "untouched"
    return records


def _settings(tree: Tree, path: str) -> _Settings:
    content = tree.parse(path)
    if suffix_of(path) == ".data":
        pairs = (line.partition("=") for line in tree.lines(path))
        content = {key.strip(): value.strip() for key, _, value in pairs}
    elif content is None:
        content = {"names": posixpath.basename(path)}
    names = content.get("names") if isinstance(content, dict) else None
    if not names:
        raise mistake(path, "names", "expected the list of classes")
    if isinstance(names, str):
        file = _nearby(tree, [posixpath.dirname(path)], names)
        if not file or not tree.is_file(file):
            raise mistake(path, "names", f"cannot find the file of class names {names!r}")
        names = tree.lines(file)
        if "" in names and any(names[names.index("") :]):
            # Tools disagree on whether it takes a number, and every later class depends on that.
            raise mistake(file, f"line {names.index('') + 1}", "a blank line comes before a class name")
    values = {**content, "names": dict(enumerate(names)) if isinstance(names, list) else names}
    values["kpt_shape"] = content.get("kpt_shape") or None
    for split, keys in (("train", ["train"]), ("val", ["val", "valid", "validation"]), ("test", ["test"])):
        places = next((content[key] for key in keys if content.get(key)), None) or []
        values[split] = [places] if isinstance(places, str) else places
    return checked(_Settings, values, path, "")


def _nearby(tree: Tree, folders: Sequence[str], written: str) -> str | None:
    """What a path means here, though it may be another machine's: its longest ending that exists."""
    parts = written.replace("\\", "/").split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    if written.startswith("/"):  # a copy of the dataset must not read the original's files
        endings = endings[1:] + endings[:1]
    for ending, folder in product(endings, folders):
        path = posixpath.normpath(posixpath.join(folder, ending))
        labels = _labels_for(path)
        if path.startswith(f"{folder}/"):
            path, labels = tree.respelled(path), tree.respelled(labels)
        exists = tree.is_file(path) or tree.entries(path) or tree.entries(labels)
        if exists and (path != folder or written.strip("./") == ""):
            return path
    return None


def _listed_files(source: Source, description: str, settings: _Settings) -> dict[str, str | None]:
    """Images and label files -> split, for the folders and lists that the settings name."""
    tree, folder, lost, seen = source.tree, posixpath.dirname(description), [], set()
    splits: dict[str, str | None] = {}
    places = {"train": settings.train, "val": settings.val, "test": settings.test}
    for split, written_places in places.items():
        for written in written_places:
            place = _nearby(tree, [folder], posixpath.join(settings.path, written))
            if place in seen:  # people who have no validation set name the training set twice
                continue
            if place and tree.is_file(place):
                files = _list_of_images(source, place, folder)
            elif place:
                twins = twin_folders(tree, place, IMAGE_FOLDERS, _TXT_FOLDERS)[:1]
                files = [file for each in (place, *twins) for file in tree.walk(each)]
            if place and files:
                seen.add(place)
                splits.update(dict.fromkeys(files, split))
            else:
                lost.append((split, written))
    if lost and not splits and suffix_of(description) == ".data":  # its lists are often left behind
        source.counts["lists of images that are absent, so the whole folder was read"] += len(lost)
    elif splits or lost:
        covered = {_label_file_of(tree, file) for file in splits if suffix_of(file) in IMAGE_SUFFIXES}
        others = (file for file in tree.walk(folder) if file not in splits and file not in covered)
        predictions = f"{folder}/runs/"  # where Ultralytics writes its own
        unlisted = [
            file for file in others if not file.startswith(predictions) and _is_label_file(tree, file)
        ]
        if lost and unlisted:
            cause = f"{lost[0][1]!r} leads to no images, and labels such as {unlisted[0]} are in no split"
            raise mistake(description, lost[0][0], cause)
        source.counts.update(f"paths for {split} that lead nowhere, passed over" for split, _ in lost)
        source.counts[UNLISTED] += len(unlisted)
    return splits


def _list_of_images(source: Source, path: str, dataset: str) -> list[str]:
    tree, folders, files = source.tree, [posixpath.dirname(path), dataset], []
    for line in tree.lines(path):
        if not line or line.startswith("#"):
            continue
        label = _labels_for(posixpath.splitext(line.replace("\\", "/"))[0]) + ".txt"
        # A listed image that is absent is still found by its labels, and then reported.
        if file := _nearby(tree, folders, line) or _nearby(tree, folders, label):
            files.append(file)
        else:
            source.counts[LISTED_BUT_ABSENT] += 1
    return files


def _labels_for(path: str) -> str:
    """Ultralytics' rule: the last folder named `images` becomes `labels`."""
    return re.sub(r"^(.*/|)images(?=/|$)", r"\1labels", path, flags=re.IGNORECASE)


def _label_file_of(tree: Tree, image: str) -> str | None:
    folder, name = posixpath.split(image)
    stem = posixpath.splitext(name)[0]
    for place in (folder, *twin_folders(tree, folder, IMAGE_FOLDERS, _TXT_FOLDERS)):
        for file in map(tree.respelled, (f"{place}/{name}.txt", f"{place}/{stem}.txt")):
            owner = posixpath.basename(file)[:-4]  # `a.txt` is not `A.jpg`'s if there is an `a.jpg`
            if tree.is_file(file) and (owner in (name, stem) or owner not in _images_by_stem(tree, folder)):
                return file
    return None


def _has_no_label_folder(tree: Tree, folder: str) -> bool:
    """Then an image with no label file was never labelled, where otherwise it holds nothing."""
    return _labels_for(folder) != folder and not twin_folders(tree, folder, IMAGE_FOLDERS, _TXT_FOLDERS)


def _images_by_stem(tree: Tree, folder: str) -> dict[str, list[str]]:
    if ("stems", folder) not in tree.memo:
        tree.memo["stems", folder] = stems = defaultdict(list)
        for name in sorted(tree.entries(folder)):
            if suffix_of(name) in IMAGE_SUFFIXES:
                stems[posixpath.splitext(name)[0]].append(name)
    return tree.memo["stems", folder]


def _namesakes(tree: Tree, stem: str, folders: Sequence[str]) -> list[str]:
    """The images that share a label file; or, if there are not several, just the stem."""
    names = next(filter(None, (_images_by_stem(tree, folder).get(stem) for folder in folders)), [])
    return names if len(names) > 1 else [stem]


def _boxes(tree: Tree, files: Sequence[str], settings: _Settings, names_file: str) -> dict[str, list[Box]]:
    """Label file -> its boxes."""
    labels, rows = [], []
    for file in dict.fromkeys(files):
        for line_number, line in enumerate(tree.lines(file), start=1):
            if not (texts := line.partition("#")[0].split()):
                continue
            place = f"line {line_number}"
            index, *values = (number(text, file, place) for text in texts)
            labels.append(class_name(settings.names.get(int(index))) if index.is_integer() else "")
            if not labels[-1]:
                raise mistake(file, place, f"{names_file} names no class {index:g}")
            rows.append(Row(file, line_number, tuple(values), texts[-1].lstrip("-").isdecimal()))
    layout = layout_of(rows, math.prod(settings.kpt_shape) if settings.kpt_shape else None, settings.task)
    boxes = defaultdict(list)
    for label, row in zip(labels, rows, strict=True):
        corners, score = read_row(row, layout)
        boxes[row.file].append(Box(label, *corners, score=score))
    return boxes


FORMAT = Format("YOLO", recognises, read, narrow)
