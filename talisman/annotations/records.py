"""What every label format is read into, before any image is opened."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

Status = Literal[
    "labeled",  # has boxes
    "empty",  # a person confirmed that nothing is there
    "rejected",  # a person declined to label it
    "untouched",  # no one has labelled it
    "unmarked",  # has no boxes, and the file cannot tell whether anyone looked
]


class Box(NamedTuple):
    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False
    score: float | None = None  # a model's confidence; a box that a person drew has none


@dataclass(slots=True)
class Record:
    """One image's labels."""

    name: str  # as the label file writes it
    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None  # the (width, height) that the label file declares
    relative: bool = False  # boxes are in fractions of the image's sides, not in pixels
    status: Status = "unmarked"  # becomes "labeled" when there are boxes
    attributes: dict[str, str] = field(default_factory=dict)
    video: str | None = None
    split: str | None = None  # "train" or "test"; a format may say "val", which `read_labels` settles
    image_id: str | None = None
    updated_at: datetime | None = None
    prelabels_only: bool = False  # every box is a model's, and no person has touched it
    disputed: bool = False  # people labelled it differently; `boxes` are the latest
    folders: tuple[str, ...] = ()  # where the image may be, likeliest first
    stem: str | None = None  # of the label file, in formats that name it after the image
    origin: str | None = None  # names the annotation, if the tool does: a later version replaces it whole

    def __post_init__(self) -> None:
        if self.boxes and self.status == "unmarked":
            self.status = "labeled"

    @property
    def is_model_output(self) -> bool:
        """Whether any box carries a confidence."""
        return any(box.score is not None for box in self.boxes)

    @property
    def names(self) -> list[str]:
        """The stem comes first: the name inside a file goes stale when both files are renamed."""
        return [self.stem, self.name] if self.stem else [self.name]


@dataclass
class Labels:
    source: str
    format: str
    images: list[Record]
    counts: Counter[str] = field(default_factory=Counter)  # what was passed over, and how often
    files: list[str] = field(default_factory=list)  # the label files that it came from
    # Those that the files declare, with or without a box; empty where the format does not say.
    classes: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return notes_of(self.counts)


def notes_of(counts: Counter[str]) -> list[str]:
    return [f"{what}: {count:,}" for what, count in counts.items() if count]
