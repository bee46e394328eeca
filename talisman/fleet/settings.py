"""A fleet's `params.yaml`. The template's comments say what each setting does."""

from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from talisman.detection.predictions.source import PredictionFiles
from talisman.support.sections import Count, Positive, Section
from talisman.workspace.settings import Names, Settings


class Nightly(Section):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    max_pending: Count = 1000
    prelabels: bool = False
    label_studio_project: Annotated[str, Field(min_length=3, max_length=50)] = "Talisman"

    @model_validator(mode="after")
    def _known_timezone(self) -> Self:
        if self.timezone != "UTC" and self.timezone not in available_timezones():
            raise ValueError(f"the timezone {self.timezone!r} is unknown; write one such as Europe/Berlin")
        return self


class Inbox(Section):
    location: str
    sidecar: str | None = None
    only: dict[str, list[str]] = {}
    frame_seconds: Positive = 1.0


class OwnTraining(Section):
    command: str | None = None
    format: Literal["yolo", "coco"] = "yolo"


class FleetSettings(Settings):
    inbox: Inbox
    query: str | None = None
    text: Names = []
    labeled: str | None = None
    holdout: str | None = None
    misses: str | None = None
    strategy: str = "gcmi"
    nightly: Nightly = Nightly()
    predictions: PredictionFiles = PredictionFiles()
    own_training: OwnTraining = OwnTraining()

    @field_validator("predictions", mode="before")
    @classmethod
    def _may_be_a_path(cls, given: object) -> object:
        return {"location": given} if given is None or isinstance(given, str) else given

    @property
    def has_own_model(self) -> bool:
        """Whether the model is known only by its predictions."""
        return bool(self.predictions.location or self.own_training.command)

    @model_validator(mode="after")
    def _says_what_is_missing(self) -> Self:
        if not (self.query or self.text or self.misses or (self.targets and self.labeled)):
            raise ValueError(
                "nothing says what to look for; give `query`, `text`, `misses`, or `targets` with `labeled`"
            )
        if self.text and not self.select.words:
            raise ValueError("`text` needs words; set `select.words` to true")
        if self.misses and not (self.detector.checkpoint or self.predictions.location):
            raise ValueError("`misses` are a model's; give its `predictions`, or its config and checkpoint")
        if self.has_own_model and self.detector.checkpoint:
            raise ValueError(
                "a fleet has one model; remove `detector.checkpoint`, or `predictions` and `own_training`"
            )
        return self
