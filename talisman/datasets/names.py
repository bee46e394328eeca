"""Undo what labelling tools do to a file's name."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from talisman.datasets.images import IMAGE_SUFFIXES

_LOCAL_FILES = re.compile(r"[?&]d=([^&]+)")  # Label Studio's /data/local-files/?d=folder/a.jpg
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_ROBOFLOW_SUFFIX = re.compile(r"_([a-zA-Z]{3,4})\.rf\.[0-9a-zA-Z]+(\.\w+)?$")


def spellings(written: str) -> Iterator[str]:
    """The paths that a name may stand for: as written, then with one change after another undone."""
    name = written.replace("\\", "/")
    yield name
    local = _LOCAL_FILES.search(name)
    is_address = "://" in name or name.startswith("/data/")
    plain = unquote(local[1] if local else name.partition("?")[0] if is_address else name).replace("\\", "/")
    if plain != name:
        yield plain
    folder, file = posixpath.split(plain)
    for change, original in ((_ROBOFLOW_SUFFIX, r".\1"), (_UPLOAD_PREFIX, ""), (_UPLOAD_PREFIX, "")):
        file, changed = change.subn(original, file)
        if changed:
            yield posixpath.join(folder, file)


def image_stem(file_name: str) -> str:
    """Without the suffix, if it has one: in `frame.001`, the number is none."""
    stem, suffix = posixpath.splitext(file_name)
    return stem if suffix.lower() in IMAGE_SUFFIXES else file_name


def loose_name(file_name: str) -> str:
    """What survives of a name when a tool changes its case, accents, punctuation or image type."""
    stem = unicodedata.normalize("NFC", image_stem(file_name)).casefold().replace("'", "")
    return "_".join(re.findall(r"[^\W_]+", stem)) or stem


def closest_paths(name: str, paths: list[str]) -> list[str]:
    """Of paths with the same file name, those whose last folders agree longest with `name`'s."""
    folders = name.split("/")[-2::-1]

    def agreement(path: str) -> int:
        pairs = list(zip(folders, path.split("/")[-2::-1], strict=False))
        return next((depth for depth, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))

    best = max(map(agreement, paths), default=0)
    return [path for path in paths if agreement(path) == best]
