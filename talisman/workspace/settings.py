"""`params.yaml`, as one validated, typed object. The templates' comments say what each setting does."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAMLError

from talisman.support.errors import TalismanError, unknown
from talisman.support.yaml_text import MAX_YAML_BYTES, parse_yaml


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("an entry is listed twice; remove one")
    return values


Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Names = Annotated[list[str], AfterValidator(_distinct)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(str(unknown("setting", str(name), cls.model_fields)))
        return given


class Round(Section):
    n: Count
    prev: str

    @classmethod
    def number(cls, n: int) -> Self:
        return cls(n=n, prev="../r0" if n == 1 else f"r{n - 1}")


class Detector(Section):
    config: str = "faster_rcnn_r18_320"
    checkpoint: str | None = None


class Split(Section):
    common_objects: Count = 60
    rare_objects: Annotated[int, Field(ge=0)] = 10
    query_objects: Count = 5
    min_images: Annotated[int, Field(ge=0)] = 180
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2


class Train(Section):
    epochs: Count | None = None
    lr_scale: Positive = 1.0
    processes: Count = 1


class Retrain(Section):
    start: Literal["previous", "scratch"] = "previous"
    epochs: Count = 3
    lr_scale: Positive = 0.7


class Embed(Section):
    embedder: Literal["dinov2", "detector"] = "dinov2"
    model: str = "vit_small_patch14_dinov2.lvd142m"
    image_size: Annotated[int, Field(ge=32)] = 560
    regions: Literal["grid", "detector"] = "grid"
    regions_kept: Count | None = None


class Store(Section):
    location: str | None = None
    ray_address: str | None = None


class Select(Section):
    budget: Count = 100
    eta: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0
    grow_query: bool = True
    duplicate_threshold: Annotated[float, Field(gt=0, le=1)] | None = 0.8
    caps: dict[str, Count] = {}
    min_similarity: Annotated[float, Field(ge=-1, le=1)] | None = None


class Evaluate(Section):
    interpolation: Literal["area", "11-point", "101-point"] = "area"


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


class Settings(Section):
    version: Literal[1] = 1
    targets: Names = []
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32"] = "auto"
    detector: Detector = Detector()
    train: Train = Train()
    retrain: Retrain = Retrain()
    embed: Embed = Embed()
    store: Store = Store()
    select: Select = Select()
    evaluate: Evaluate = Evaluate()


class StudySettings(Settings):
    dataset: str
    targets: Annotated[Names, Field(min_length=1)]
    seeds: Annotated[
        list[Annotated[int, Field(ge=0, lt=2**31, strict=True)]],
        Field(min_length=1),
        AfterValidator(_distinct),
    ] = [0]
    strategies: Annotated[Names, Field(min_length=1)]
    rounds: Annotated[list[Round], Field(min_length=1)]
    split: Split = Split()

    @model_validator(mode="after")
    def _rounds_follow_each_other(self) -> Self:
        for n, listed in enumerate(self.rounds, start=1):
            if listed != (right := Round.number(n)):
                raise ValueError(f"entry {n} of `rounds` must be {{n: {n}, prev: {right.prev}}}")
        return self


class FleetSettings(Settings):
    inbox: Inbox
    query: str | None = None
    labeled: str | None = None
    holdout: str | None = None
    misses: str | None = None
    strategy: str = "gcmi"
    nightly: Nightly = Nightly()

    @model_validator(mode="after")
    def _says_what_is_missing(self) -> Self:
        if not (self.query or self.misses or (self.targets and self.labeled)):
            raise ValueError(
                "nothing says what to look for; give `query`, `misses`, or `targets` with `labeled`"
            )
        if self.misses and not self.detector.checkpoint:
            raise ValueError("`misses` are a model's; give `detector.config` and `detector.checkpoint` too")
        return self


def validate_settings(values: Any, source: str | Path) -> StudySettings | FleetSettings:
    if not isinstance(values, dict):
        raise TalismanError(f"{source} must hold `name: value` settings. `talisman init` writes an example.")
    try:
        return (FleetSettings if "inbox" in values else StudySettings).model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        place = f" `{'.'.join(map(str, first['loc']))}`:" if first["loc"] else ""
        shown = first["type"] not in ("value_error", "missing") and not isinstance(
            first["input"], dict | list
        )
        problem = first["msg"].removeprefix("Value error, ").rstrip(".")
        given = f", not {first['input']!r}" if shown else ""
        raise TalismanError(f"{source}:{place} {problem}{given}.") from error


def read_settings(path: Path) -> StudySettings | FleetSettings:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise TalismanError(f"{path} is larger than 1 MiB, which no settings are. Restore it.")
    try:
        values = parse_yaml(path.read_text("utf-8-sig"), "safe")
    except (YAMLError, UnicodeDecodeError, RecursionError) as error:
        raise TalismanError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
    return validate_settings(values, path)
