"""What the formats share: the file being read, checked values, and shapes as boxes."""

import math
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError

from talisman.annotations.records import Record
from talisman.annotations.tree import Tree
from talisman.support.errors import TalismanError

NOT_A_BOX = "shapes that are not boxes, passed over"
NO_CLASS = "shapes with no class, passed over"

Corners = tuple[float, float, float, float]

IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "data")
LABEL_FOLDERS = (
    "labels",
    "annotations",
    "label",
    "annotation",
    "anns",
    "ann",
    "xml",
    "xmls",
    "json",
    "jsons",
)

_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class Source:
    """One label file."""

    tree: Tree
    path: str
    content: Any  # parsed, if it is JSON, XML or YAML
    counts: Counter[str]
    classes: set[str] = field(default_factory=set)  # a reader adds those that the file declares

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.path))[0]

    @property
    def folder_split(self) -> str | None:
        """The split that a folder inside the dataset is named after. Those above it mean nothing."""
        inside = self.folder.removeprefix(self.tree.given) if self.tree.is_folder else ""
        return next(filter(None, (_SPLITS.get(part.lower()) for part in reversed(inside.split("/")))), None)

    def near(self, *places: str) -> tuple[str, ...]:
        """Where the images may be, likeliest first.

        That is the file's own folder, those of `places`, relative to it, that exist, and its twins among
        folders of images: `images/cam1` for `annotations/cam1`.
        """
        key = ("near", self.folder, places)
        if key not in self.tree.memo:
            folders = [posixpath.normpath(f"{self.folder}/{place}") for place in (*places, "data")]
            # Far above the file, other spellings are not looked for: that would list strangers' folders.
            within = f"{posixpath.dirname(self.folder)}/", f"{self.tree.given}/"
            folders = [self.tree.respelled(each) if each.startswith(within) else each for each in folders]
            twins = twin_folders(self.tree, self.folder, LABEL_FOLDERS, IMAGE_FOLDERS)
            # A twin of a subfolder is that camera's own. `images` itself holds those of every label file.
            nested = [twin for twin in twins if posixpath.basename(twin).lower() not in IMAGE_FOLDERS]
            ordered = [self.folder, *nested, *folders, *twins]
            self.tree.memo[key] = tuple(dict.fromkeys(filter(self.tree.entries, ordered)))
        return self.tree.memo[key]


def twin_folders(tree: Tree, folder: str, old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The folders that exist whose path is `folder`'s, with a name in `old` changed to one in `new`."""
    key = ("twins", folder, old, new)
    if key not in tree.memo:
        parts = folder.split("/")
        last = [depth for depth, part in enumerate(parts) if part.lower() in old][:-3:-1]
        twins = ("/".join([*parts[:depth], name, *parts[depth + 1 :]]) for depth in last for name in new)
        tree.memo[key] = list(filter(tree.entries, map(tree.respelled, twins)))
    return tree.memo[key]


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Source], bool]
    read: Callable[[Source], list[Record]]
    # Given a folder's files, leaves out those that the format's downloads hold besides the boxes.
    narrow: Callable[[Tree, list[str]], list[str]] = lambda _, files: files


def split_named(name: str) -> str | None:
    """The split, train, val or test, in a name such as `instances_val2017`."""
    splits = {_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


def class_name(text: str | None) -> str:
    """Systems differ in how they encode accents, and people leave spaces."""
    return unicodedata.normalize("NFC", " ".join((text or "").split()))


ClassName = Annotated[str, AfterValidator(class_name)]
FileName = Annotated[str, StringConstraints(min_length=1)]


class Entry(BaseModel):
    """Part of a JSON file. Numbers may be written as text, and unknown keys are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


AnyEntry = TypeVar("AnyEntry", bound=Entry)


def checked(kind: type[AnyEntry], value: Any, file: str, place: str) -> AnyEntry:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ", ".join(filter(None, [place, ".".join(map(str, problem["loc"]))]))
        message = "Expected an object" if problem["type"] == "model_type" else problem["msg"]
        found = "" if problem["type"] == "missing" else f", not {repr(problem['input'])[:60]}"
        raise mistake(file, place, message + found) from error


def mistake(file: str, place: str, cause: str) -> TalismanError:
    where = f"{file}, {place}" if place else file
    return TalismanError(f"{where}: {cause}. Correct it, or export the labels again.")


def number(text: str | None, file: str, place: str) -> float:
    try:
        return float(text or "")
    except ValueError as error:
        cause = f"expected a number such as 12.5, not {text[:60]!r}" if text else "a number is missing"
        raise mistake(file, place, cause) from error


def is_set(flag: Any) -> bool:
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def confidence(*values: Any) -> float | None:
    """The first of `values` that is a number. Tools leave the field null or blank on a person's box."""
    for value in values:
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(float(value)):
                return float(value)
    return None


def are_fractions(corners: Sequence[float]) -> bool:
    """Whether a box that should be in pixels is plainly in fractions of the image's sides."""
    return all(-0.5 < value < 1.5 for value in corners) and not all(value % 1 == 0 for value in corners)


def declared_size(width: float | None, height: float | None) -> tuple[int, int] | None:
    """Tools write 0 for a size that they do not know."""
    if width and height and 1 <= width < 2**31 and 1 <= height < 2**31:
        return round(width), round(height)
    return None


def text_attributes(values: dict[str, Any] | None) -> dict[str, str]:
    """The attributes that can define a slice, which are those with one value."""
    texts = {
        name: str(value).lower()
        if isinstance(value, bool)
        else unicodedata.normalize("NFC", str(value).strip())
        for name, value in (values or {}).items()
        if isinstance(value, str | int | float)
    }
    return {name: text for name, text in texts.items() if text and text.isprintable()}


def moment(text: str | None) -> datetime | None:
    try:
        time = datetime.fromisoformat((text or "").strip())
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def turned(corners: Corners, degrees: float, pivot: Iterable[float] | None = None) -> Corners:
    """The box around a rectangle that is turned clockwise about `pivot`, or about its centre."""
    if not degrees:
        return corners
    x1, y1, x2, y2 = corners
    x, y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = _cos_sin(degrees)
    offsets = [(across - x, down - y) for across in (x1, x2) for down in (y1, y2)]
    return enclosing(
        [x + dx * cos - dy * sin for dx, dy in offsets], [y + dx * sin + dy * cos for dx, dy in offsets]
    )


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Corners:
    cos, sin = _cos_sin(degrees)
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - across, y - down, x + across, y + down


def _cos_sin(degrees: float) -> tuple[float, float]:
    angle = math.radians(degrees % 360)  # infinity becomes NaN, and the box is dropped later
    return math.cos(angle), math.sin(angle)
