"""A fleet's `params.yaml`. The template's comments say what each setting does."""

from typing import Annotated, Self
from zoneinfo import available_timezones

from pydantic import Field, model_validator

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


class FleetSettings(Settings):
    inbox: Inbox
    query: str | None = None
    text: Names = []
    labeled: str | None = None
    holdout: str | None = None
    misses: str | None = None
    strategy: str = "gcmi"
    nightly: Nightly = Nightly()

    @model_validator(mode="after")
    def _says_what_is_missing(self) -> Self:
        if not (self.query or self.text or self.misses or (self.targets and self.labeled)):
            raise ValueError(
                "nothing says what to look for; give `query`, `text`, `misses`, or `targets` with `labeled`"
            )
        if self.text and not self.select.words:
            raise ValueError("`text` needs words; set `select.words` to true")
        if self.misses and not self.detector.checkpoint:
            raise ValueError("`misses` are a model's; give `detector.config` and `detector.checkpoint` too")
        return self
