"""Which image a name in a predictions file stands for."""

import posixpath
import re
import unicodedata
from collections import defaultdict

import pyarrow as pa

from talisman.annotations.names import image_stem
from talisman.support.errors import TalismanError

_IMAGE_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")


class ImageNames:
    """A program wrote the names, so they match exactly or not at all. An exported copy's holds its id."""

    def __init__(self, images: pa.Table) -> None:
        self._ids = set(images["image_id"].to_pylist())
        paths, ids = images["path"].to_pylist(), images["image_id"].to_pylist()
        self._id_at = {_plain(path): image_id for path, image_id in zip(paths, ids, strict=True)}
        self._folders = {_folder_name(path) for path in self._id_at}
        self._paths: dict[str | int, list[str]] = defaultdict(list)
        for path in self._id_at:
            file = posixpath.basename(path)
            stem = posixpath.splitext(file)[0]
            for key in {file, stem, int(stem) if stem.isdecimal() else stem}:
                self._paths[key].append(path)

    def candidates(self, name: str | int) -> dict[str, str]:
        """image_id -> path of the images that fit the name best."""
        if isinstance(name, int):
            return {self._id_at[path]: path for path in self._paths.get(name, [])}
        name = _plain(name)
        file, folder = posixpath.basename(name), _folder_name(name)
        if ids := self._ids.intersection(_IMAGE_ID.findall(image_stem(file))):
            return {image_id: image_id for image_id in ids}
        paths = self._paths.get(file, [])
        if folder in self._folders:  # then an image of that name in another folder is another image
            paths = [path for path in paths if _folder_name(path) == folder]
        return {self._id_at[path]: path for path in _closest_paths(name, paths)}

    def find(self, name: str | int, source: str) -> str | None:
        """The image's id, or None if no image has that name."""
        found = self.candidates(name)
        if len(found) > 1:
            raise TalismanError(
                f"{source}: the predictions for {name!r} could be for {' or '.join(sorted(found.values())[:3])}. "
                "Run the model on each folder apart and keep its files in a folder of the same name, "
                "or give the images distinct names."
            )
        return next(iter(found), None)


def name_of_file(file: str) -> str:
    """What a file that holds one image's predictions calls it: `front/labels/a.txt` means `front/a`."""
    folder, name = posixpath.split(file)
    if posixpath.basename(folder) in ("labels", "preds"):
        folder = posixpath.dirname(folder)
    return f"{posixpath.basename(folder)}/{posixpath.splitext(name)[0]}"


def _closest_paths(name: str, paths: list[str]) -> list[str]:
    """Of paths with the same file name, those whose last folders agree longest with `name`'s."""
    folders = name.split("/")[-2::-1]

    def agreement(path: str) -> int:
        pairs = list(zip(folders, path.split("/")[-2::-1], strict=False))
        return next((depth for depth, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))

    best = max(map(agreement, paths), default=0)
    return [path for path in paths if agreement(path) == best]


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace("\\", "/"))


def _folder_name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))
