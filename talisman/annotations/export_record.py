"""What exports must remember: the name that each image went out under, and the team's classes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from talisman.annotations.formats.common import class_name
from talisman.annotations.names import IMAGE_ID, image_stem, loose_name
from talisman.media.scan import suffix_of
from talisman.support.errors import TalismanError
from talisman.support.files import read_json, write_json
from talisman.support.locks import locked

_VERSION = 1
_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")  # every tool reads these
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"\\|?*]|^[\s.]|\s$')  # to XML, Windows or a reader that trims
_LONGEST_STEM = 200  # bytes


class ExportRecord:
    """That of a fleet, or of a `mine` or `explore` folder. It lies where a fleet's backup has it."""

    def __init__(self, root: Path) -> None:
        self._root, self._file = root, root / "ledger" / "exports.json"

    def _read(self) -> dict[str, Any]:
        if not self._file.exists():
            return {"format": _VERSION, "classes": [], "names": {}}
        try:
            content = read_json(self._file)
            if content["format"] > _VERSION:
                raise TalismanError(f"{self._file} is from a newer Talisman. Upgrade it.")
        except (ValueError, KeyError, TypeError) as error:
            raise TalismanError(f"{self._file} is damaged. Restore it from a backup, or move it.") from error
        return content

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        with locked(self._root, "export"):
            yield (content := self._read())
            write_json(self._file, content)

    def classes(self) -> list[str]:
        """Those that people said their team labels."""
        return self._read()["classes"]

    def set_classes(self, classes: Iterable[str]) -> None:
        """Replace the team's classes."""
        with self._editing() as content:
            content["classes"] = [name for name in dict.fromkeys(map(class_name, classes)) if name]

    def add_classes(self, classes: Iterable[str]) -> None:
        """Add to the team's classes."""
        if new := list(classes):
            self.set_classes([*self.classes(), *new])

    def names(self) -> dict[str, str]:
        """Image id -> file name, of the images that went out under their own names."""
        return self._read()["names"]

    def name(self, images: Iterable[Mapping[str, Any]], files: Iterable[tuple[str, str]]) -> dict[str, str]:
        """Image id -> the name of its copy: its own if no other image has or had it, else that with its id.

        `images` have the `image_id`, the original `path`, and for a frame the `source` and `seconds`.
        `files` are the (path, image id) of all the others. An image keeps the name that it once had.
        """
        images = list(images)
        with self._editing() as content:
            given = content["names"]
            known = [*files, *((image["path"], image["image_id"]) for image in images)]
            known += [(name, image_id) for image_id, name in given.items()]
            holders, ids = defaultdict(set), {image_id for _, image_id in known}
            holders["classes"].add("")  # YOLO tools take a `classes.txt` for the list of classes
            for path, image_id in known:
                holders[loose_name(posixpath.basename(path))].add(image_id)
            names = {}
            for image in images:
                image_id, own = image["image_id"], posixpath.basename(image["path"])
                suffix = posixpath.splitext(own)[1] if suffix_of(own) in _KEPT_SUFFIXES else ".jpg"
                stem = _safe(_stem_of(image), ids - {image_id} if IMAGE_ID.search(own.lower()) else set())
                if stem == image_stem(own) and holders[loose_name(own)] == {image_id}:
                    given.setdefault(image_id, stem + suffix)
                names[image_id] = given.get(image_id) or f"{stem}_{image_id}{suffix}"
        return names


def _stem_of(image: Mapping[str, Any]) -> str:
    if image.get("seconds") is None:
        return image_stem(posixpath.basename(image["path"]))
    clip = posixpath.splitext(posixpath.basename(image["source"]))[0]
    return f"{clip}_{round(image['seconds'] * 1000):09d}ms"


def _safe(stem: str, other_ids: set[str]) -> str:
    for image_id in other_ids.intersection(IMAGE_ID.findall(stem.lower())):
        stem = re.sub(image_id, "copy", stem, flags=re.IGNORECASE)
    return _UNSAFE.sub("_", stem).encode()[:_LONGEST_STEM].decode(errors="ignore")
