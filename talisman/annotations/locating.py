"""Find the image file that each record of a label file is about."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from talisman.annotations.names import image_stem, loose_name, spellings
from talisman.annotations.records import Labels, Record
from talisman.annotations.tree import Tree
from talisman.media.images import IMAGE_SUFFIXES, OTHER_MEDIA_SUFFIXES, unread_type
from talisman.media.scan import Skipped, suffix_of
from talisman.support.files import printable

NOT_FOUND = "the image was not found"
ZIPPED = "the image is inside a zip file; unzip it and give the folder"
AMBIGUOUS = "the one file of that name fits another entry of the labels too"


class Located(NamedTuple):
    found: list[tuple[Record, str]]  # with the image's path
    missing: list[tuple[Record, Skipped]]


def locate_images(tree: Tree, labels: Labels) -> Located:
    """Untouched and rejected records are left out."""
    finder = _Finder(tree)
    records = [record for record in labels.images if record.status not in ("untouched", "rejected")]
    results = [finder.find(record) for record in records]
    claims: dict[str | None, set[str]] = defaultdict(set)
    for record, (path, _) in zip(records, results, strict=True):
        claims[path].add(record.name)
    located = Located([], [])
    for record, (path, as_written) in zip(records, results, strict=True):
        if path is None or tree.in_archive(path):
            reason = ZIPPED if path else finder.why_not(record)
            located.missing.append((record, Skipped(printable(record.name), reason)))
        elif not as_written and len(claims[path]) > 1:
            # `left/1.jpg` and `right/1.jpg` cannot both be the `1.jpg` that was found.
            located.missing.append((record, Skipped(printable(record.name), AMBIGUOUS)))
        else:
            located.found.append((record, path))
    return located


class _Finder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._by_loose_name: dict[str, dict[str, list[str]]] = {}  # of each folder
        self._unread: dict[str, dict[str, str]] = {}  # folder -> stem -> suffix of a type that is not read
        beside = posixpath.dirname(tree.given)
        self._beside_archive = (beside, f"{beside}/images") if tree.in_archive(tree.given) else ()

    def find(self, record: Record) -> tuple[str | None, bool]:
        """The path, and whether the record names it as it is."""
        folders = self._beside_archive + record.folders
        for name in record.names:
            for path, as_written in _places(name, folders):
                if name != record.stem and self._tree.is_file(path):
                    return path, as_written
            for path, as_written in _places(name, folders):
                if similar := self._similar(path, record.name):
                    same_stem = image_stem(similar) == image_stem(path)
                    return similar, as_written and same_stem and suffix_of(name) not in IMAGE_SUFFIXES
        for path, as_written in _places(record.name, folders):
            if path.startswith(folders) and self._tree.is_file(path := self._tree.respelled(path)):
                return path, as_written
        return None, False

    def why_not(self, record: Record) -> str:
        """Why `find` found nothing."""
        stem = record.stem or image_stem(posixpath.basename(record.name))
        for folder in record.folders:
            if folder not in self._unread:
                names = (posixpath.splitext(name) for name in self._tree.entries(folder))
                self._unread[folder] = {
                    name: end.lower() for name, end in names if end.lower() in OTHER_MEDIA_SUFFIXES
                }
            if suffix := self._unread[folder].get(stem):
                return unread_type(suffix)
        return NOT_FOUND

    def _similar(self, path: str, written: str) -> str | None:
        """The one image in the same folder whose name differs only in ways that tools change."""
        folder, name = posixpath.split(path)
        if folder not in self._by_loose_name:
            self._by_loose_name[folder] = defaultdict(list)
            for other, is_folder in self._tree.entries(folder).items():
                if not is_folder and suffix_of(other) in IMAGE_SUFFIXES and not other.startswith("."):
                    self._by_loose_name[folder][loose_name(other)].append(other)
        names = self._by_loose_name[folder].get(loose_name(name), [])
        if len(names) > 1:
            names = [other for other in names if image_stem(other) == image_stem(name)]
        if len(names) > 1:
            names = [other for other in names if other == written]
        return f"{folder}/{names[0]}" if len(names) == 1 else None


def _places(written: str, folders: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Where the name may point. Its first folders may be another machine's, so they go one by one."""
    for changes, name in enumerate(spellings(written)):
        parts = name.split("/")
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            for folder in folders:
                yield posixpath.normpath(posixpath.join(folder, ending)), not (changes or start)
