"""Undo what labelling tools do to a file's name."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from talisman.media.images import IMAGE_SUFFIXES

IMAGE_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
_LOCAL_FILES = re.compile(r"[?&]d=([^&]+)")  # Label Studio's /data/local-files/?d=folder/a.jpg
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_ROBOFLOW_SUFFIX = re.compile(r"_([a-zA-Z]{3,4})\.rf\.[0-9a-zA-Z]+(\.\w+)?$")
_UPLOAD_FOLDER = re.compile(r"^.*/upload/\d+/")
_TOOL_FOLDER = re.compile(
    r"(jpeg)?images|imgs?|data(set)?|labels|default|obj_\w+_data|(train(ing|val)?|val(id(ation)?)?|test(ing)?)\d*"
)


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


def is_counter(file_name: str) -> bool:
    """Whether a name is like `0007` or `IMG_0412`, which every camera and project has one of."""
    numbers = re.findall(r"\d+", image_stem(file_name))
    return len(numbers) < 4 and sum(len(number.lstrip("0")) for number in numbers) <= 6


def folders_of(path: str) -> list[str]:
    """From the innermost outwards, as a tool that changes case or accents leaves them."""
    folders = unicodedata.normalize("NFC", path).casefold().split("/")[-2::-1]
    return [folder for folder in folders if folder not in ("", ".", "..")]


def is_in_tool_folder(name: str) -> bool:
    """Whether the file's own folder, if it has one, is one such as `images` that tools and exports make."""
    return all(_TOOL_FOLDER.fullmatch(folder) for folder in own_folders(name)[:1])


def own_folders(name: str) -> list[str]:
    """As `folders_of`, without the outer ones that labelling tools put in front of a name."""
    folders = folders_of(_UPLOAD_FOLDER.sub("", name))
    while folders and _TOOL_FOLDER.fullmatch(folders[-1]):
        folders.pop()
    return folders
