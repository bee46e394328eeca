"""The ledger's rows. Each is stored as the JSON of its fields; a field that a row lacks takes its default."""

from datetime import UTC, datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

State = Literal["pending", "labeled", "empty", "rejected"]
STATES: tuple[str, ...] = get_args(State)
Region = tuple[float, float, float, float]  # xyxy, in pixels of the upright image


def now() -> str:
    """The present moment in UTC, as the ledger writes it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


class Row(BaseModel):
    """What all rows share: they never change, and they keep fields that they do not know."""

    model_config = ConfigDict(frozen=True, extra="allow", populate_by_name=True)


class KeptImage(Row):
    """A row of IMAGES, of which the ledger has a copy."""

    image_id: str
    path: str  # where it was found
    width: int
    height: int
    split: str | None = None
    video: str | None = None
    attributes: dict[str, str] = {}
    copy_name: str = Field(alias="copy")


class Checkpoint(Row):
    """A detector's file, and the hash of its bytes."""

    path: str
    digest: str


class Batch(Row):
    """One night's picks: what was asked, and of what."""

    id: str
    at: str = Field(default_factory=now)
    size: int
    candidates: int
    strategy: str
    vectors: str | None = None  # the fingerprint of the embeddings
    model: Checkpoint | None = None
    targets: list[str] = []
    classes: list[str] = []
    examples: list[dict[str, Any]] = []
    passed_over: dict[str, int] = {}  # reason -> how many images


class Pick(Row):
    """A row of PICKS, and the batch that handed it out."""

    image_id: str
    batch: str = ""  # set by `Ledger.add_batch`
    rank: int
    path: str
    gain: float
    score: float
    x1: float | None = None
    y1: float | None = None
    x2: float | None = None
    y2: float | None = None
    target: str | None = None
    query_path: str | None = None
    query_x1: float | None = None
    query_y1: float | None = None
    query_x2: float | None = None
    query_y2: float | None = None
    source: str | None = None  # the file as the user knows it: the clip, for a frame
    seconds: float | None = None  # into the clip


class LabelBox(Row):
    """A person's box, in pixels of the upright image."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False


class Verdict(Row):
    """What one import said of one image. Its boxes are those of its label that are of `classes`."""

    state: State
    classes: list[str] | None = None  # those that it speaks of; None for all
    lacks: list[str] = []  # classes that someone has yet to look for, for all it says
    origin: str | None = None  # names the annotation in its tool
    pulled: bool = False  # a server's present state, which replaces all that the same source said before


class Label(Row):
    """All that people have said of an image so far. An image's last label is the one in force."""

    image_id: str
    state: State
    boxes: list[LabelBox] = []
    source: str
    at: str = Field(default_factory=now)
    import_id: str | None = Field(default=None, alias="import")
    updated_at: float | None = None  # when the labelling tool says it was drawn, in seconds since 1970
    verdict: Verdict | None = None  # None where the label is all that was said, as in format version 1
    undoes: str | None = None  # an `import_id`
    missing: list[str] = []  # classes that no one has looked for yet; until then it is not trained on
    accepted: bool = False  # a person said yes to the pick, which is pending until it is boxed
    region: Region | None = None  # "yes, but it is here"


class Model(Row):
    """A trained detector. Its paths are relative to the workspace."""

    path: str
    metrics: dict[str, Any]
    at: str = Field(default_factory=now)
    adopted: bool = True  # otherwise it is kept, and the model before it stays in use
    config: str | None = None
    folder: str | None = None  # what the team's own command wrote; `path` then holds its predictions
