"""What the page sends to the server."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, StringConstraints

Box = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]  # xyxy, in pixels of the upright image
Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500)]


class Looking(BaseModel):
    """Which cards are wanted."""

    view: Literal["results", "yes", "no", "pool"] = "results"
    scope: str | None = None  # a target's id, or a fleet's batch; None for all targets, or the newest batch
    only: dict[str, str] = {}  # attribute -> value
    name: Text = ""  # part of a file's name
    keep: list[str] = []  # the images on the page, which are not to come again
    count: Annotated[int, Field(ge=1, le=200)] = 24


class Answering(BaseModel):
    """Yes, no, or None to withdraw either."""

    id: str
    verdict: Literal["yes", "no"] | None
    target: str | None = None
    score: FiniteFloat = 0
    matched: Box | None = None  # the search's own rough box
    box: Box | None = None  # as it was shown, or drawn
    is_drawn: bool = False


class Naming(BaseModel):
    """A target's name and words. Without an `id`, it is the one of that name, or a new one."""

    id: str | None = None
    name: Text
    words: Text | None = None


class Boxing(BaseModel):
    """An example of the target of that name."""

    id: str
    box: Box
    name: Text


class Chosen(BaseModel):
    """An image, target or example."""

    id: str


class Exporting(BaseModel):
    """`classes` has commas between them."""

    format: str
    classes: str | None = None
    scope: str | None = None
