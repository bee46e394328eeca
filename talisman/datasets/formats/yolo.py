"""YOLO, in Ultralytics' and Darknet's layouts: a text file an image, and one file of class names."""

import posixpath
import re
from collections.abc import Iterable
from typing import Any

from talisman.datasets.formats.common import (
    ClassName,
    Entry,
    Format,
    Source,
    checked,
    class_name,
    enclosing,
    mistake,
    number,
)
from talisman.datasets.images import IMAGE_SUFFIXES
from talisman.datasets.records import Box, Record
from talisman.datasets.scan import suffix_of
from talisman.datasets.tree import Tree
from talisman.errors import TalismanError

_ROW = re.compile(r"\d+(\.0*)?(\s+[-+.,\deE]+){4,}")
_NAMES_KEY = re.compile(rb"(^|[{,\r]|\xef\xbb\xbf)[ \t]*[\"']?names[\"']?\s*[:=]", re.MULTILINE)
_LARGEST_FRACTION = 2  # a box may cross the edge, but a value beyond this is in pixels


class _Settings(Entry):
    """Of `data.yaml`, or Darknet's `obj.data`."""

    names: dict[int, ClassName]
    path: str = ""
    train: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    val: list[str] = []  # noqa: RUF012
    test: list[str] = []  # noqa: RUF012
    kpt_shape: Any = None


def _rank(tree: Tree, file: str) -> int:
    """How fully the file describes a dataset; 0 if not at all."""
    suffix = suffix_of(file)
    if suffix in (".yaml", ".yml", ".data"):
        # By its text, so that an unrelated file need not be valid.
        describes = _NAMES_KEY.search(tree.read(file))
        return (2 if suffix == ".data" else 3) if describes else 0
    return int(suffix in (".names", ".labels") or file.endswith("/classes.txt"))


def _is_label_file(tree: Tree, file: str) -> bool:
    if suffix_of(file) != ".txt":
        return False
    first_line = tree.read(file).decode("utf-8-sig", errors="replace").strip().partition("\n")[0]
    return bool(_ROW.fullmatch(first_line.strip())) if first_line else "/labels/" in file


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
        splits = _listed_files(source, folder, settings) or dict.fromkeys(tree.walk(folder))
    else:  # one label file, or one folder of a dataset
        splits = dict.fromkeys(tree.walk(asked) if tree.is_folder else [asked])

    records: dict[str, Record] = {}  # by label file
    for file in sorted(splits, key=lambda file: suffix_of(file) == ".txt"):  # images first, for their names
        place, name = posixpath.split(file)
        if suffix_of(file) in IMAGE_SUFFIXES:
            label_file, folders = _label_file_of(tree, file), [place]
        elif file not in records and (file == asked != path or _is_label_file(tree, file)):
            label_file, name, folders = file, name[:-4], [place, _swap(place, "labels", "images")]
        else:
            continue
        boxes = _boxes(tree, label_file, settings, path) if tree.is_file(label_file) else []
        split = splits[file] or Source(tree, file, None, source.counts).folder_split
        records[label_file] = Record(name, boxes, relative=True, split=split, folders=tuple(folders))
        if not tree.entries(posixpath.dirname(label_file)):
            records[label_file].status = "untouched"  # not one image of its folder has labels
    return list(records.values())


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
        file = _nearby(tree, posixpath.dirname(path), names)
        if not file or not tree.is_file(file):
            raise mistake(path, "names", f"cannot find the file of class names {names!r}")
        names = tree.lines(file)
        if "" in names and any(names[names.index("") :]):
            # Tools disagree on whether it takes a number, and every later class depends on that.
            raise mistake(file, f"line {names.index('') + 1}", "a blank line comes before a class name")
    values = {**content, "names": dict(enumerate(names)) if isinstance(names, list) else names}
    for split, key in (("train", "train"), ("val", "val" if "val" in content else "valid"), ("test", "test")):
        places = content.get(key) or []
        values[split] = [places] if isinstance(places, str) else places
    return checked(_Settings, values, path, "")


def _nearby(tree: Tree, folder: str, written: str) -> str | None:
    """What a path means here, though it may be another machine's: its longest ending that exists."""
    parts = written.replace("\\", "/").split("/")
    endings = [posixpath.join(folder, "/".join(parts[start:])) for start in range(len(parts))]
    if written.startswith("/"):  # a copy of the dataset must not read the original's files
        endings = endings[1:] + endings[:1]
    for path in map(posixpath.normpath, endings):
        exists = tree.is_file(path) or tree.entries(path) or tree.entries(_swap(path, "images", "labels"))
        if exists and (path != folder or written.strip("./") == ""):
            return path
    return None


def _listed_files(source: Source, folder: str, settings: _Settings) -> dict[str, str | None]:
    """Images and label files -> split, for the folders and lists that the settings name."""
    tree, lost, seen = source.tree, [], set()
    splits: dict[str, str | None] = {}
    places = {"train": settings.train, "val": settings.val, "test": settings.test}
    for split, written_places in places.items():
        for written in written_places:
            place = _nearby(tree, folder, posixpath.join(settings.path, written))
            if place is None:
                lost.append(f"paths for {split} that lead nowhere, passed over")
            elif place not in seen:  # people who have no validation set name the training set twice
                seen.add(place)
                if tree.is_file(place):
                    files = list(_list_of_images(tree, place))
                else:
                    files = [*tree.walk(place), *tree.walk(_swap(place, "images", "labels"))]
                splits.update(dict.fromkeys(files, split))
    source.counts.update(
        lost if splits else ["split paths that lead nowhere, so the whole folder was read"] * len(lost)
    )
    return splits


def _list_of_images(tree: Tree, path: str) -> Iterable[str]:
    for line in filter(None, tree.lines(path)):
        label = _swap(posixpath.splitext(line.replace("\\", "/"))[0], "images", "labels") + ".txt"
        folder = posixpath.dirname(path)
        # A listed image that is absent is still found by its labels, and then reported.
        if file := _nearby(tree, folder, line) or _nearby(tree, folder, label):
            yield file


def _swap(path: str, old: str, new: str) -> str:
    """Replace the last folder named `old`."""
    before, found, after = f"/{path}/".rpartition(f"/{old}/")
    return f"{before}/{new}/{after}"[1:-1] if found else path


def _label_file_of(tree: Tree, image: str) -> str:
    beside = posixpath.splitext(image)[0] + ".txt"
    return beside if tree.is_file(beside) else _swap(beside, "images", "labels")


def _boxes(tree: Tree, file: str, settings: _Settings, names_file: str) -> list[Box]:
    boxes = []
    for line_number, line in enumerate(tree.lines(file), start=1):
        if not line or line.startswith("#"):
            continue
        place = f"line {line_number}"
        index, *values = (number(text, file, place) for text in line.split())
        label = class_name(settings.names.get(int(index))) if index.is_integer() else ""
        if not label:
            raise mistake(file, place, f"{names_file} names no class {index:g}")
        score = values[4] if len(values) == 5 and not line.split()[5].isdecimal() else None
        if len(values) in (4, 5) or (settings.kpt_shape and len(values) > 4):  # then a score, or keypoints
            x, y, width, height = values = values[:4]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) >= 6 and len(values) % 2 == 0:
            corners = enclosing(values[0::2], values[1::2])
        else:
            raise mistake(file, place, "expected a class and then x y width height, or a polygon's points")
        if max(values) > _LARGEST_FRACTION:
            raise mistake(file, place, f"{max(values):g} is not a fraction of the image's size, from 0 to 1")
        boxes.append(Box(label, *corners, score=score))
    return boxes


FORMAT = Format("YOLO", recognises, read, narrow)
