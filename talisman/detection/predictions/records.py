"""What a predictions file says, before its names are matched with images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from talisman.annotations.formats.common import Corners

Score = Annotated[float, Field(ge=0, le=1)]


class Detection(NamedTuple):
    """One box, with its class as the file numbers it."""

    class_id: int
    xyxy: Corners
    score: float


@dataclass
class ImageRecord:
    """An image that the model was run on."""

    name: str | int  # a path, with or without its suffix; or the number that its stem spells
    detections: list[Detection] = field(default_factory=list)
    size: tuple[int, int] | None = None  # that the boxes are measured in; (1, 1) for fractions


@dataclass
class Run:
    """One run of a model over some images."""

    format: str
    images: list[ImageRecord]
    classes: dict[int, str]
    has_scores: bool = True
    drawings: list[str] = field(default_factory=list)  # files that may be images with the boxes drawn in
    counts: Counter[str] = field(default_factory=Counter)  # of what the user should be told


@dataclass(frozen=True)
class Hints:
    """What the user says where the files do not. See `read_predictions`."""

    classes: Sequence[str] | Path | None = None
    first_class_id: int | None = None
    annotations: Path | None = None
