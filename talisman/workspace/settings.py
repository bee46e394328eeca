"""What every `params.yaml` has. The templates' comments say what each setting does."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from ruamel.yaml import YAMLError

from talisman.search.config import SelectionConfig
from talisman.support.errors import TalismanError
from talisman.support.hub import DINOV2, SIGLIP
from talisman.support.sections import Count, Positive, Section
from talisman.support.yaml_text import MAX_YAML_BYTES, parse_yaml


def distinct_entries(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("an entry is listed twice; remove one")
    return values


Names = Annotated[list[str], AfterValidator(distinct_entries)]


class Detector(Section):
    config: str = "faster_rcnn_r18_320"
    checkpoint: str | None = None
    backend: str = "mmdet"


class Train(Section):
    epochs: Count | None = None
    lr_scale: Positive = 1.0
    processes: Count = 1


class Retrain(Section):
    start: Literal["previous", "scratch"] = "previous"
    epochs: Count = 3
    lr_scale: Positive = 0.7
    repeat_new: Count = 1


class Embed(Section):
    embedder: str = "dinov2"
    model: str = DINOV2
    text_model: str = SIGLIP
    image_size: Annotated[int, Field(ge=32)] = 560
    regions: str = "grid"
    regions_kept: Count | None = None


class Store(Section):
    location: str | None = None
    ray_address: str | None = None


class Evaluate(Section):
    interpolation: Literal["area", "11-point", "101-point"] = "area"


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
    select: SelectionConfig = SelectionConfig()
    evaluate: Evaluate = Evaluate()


def read_values(path: Path) -> dict[str, Any]:
    """The settings as written, not yet validated."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise TalismanError(f"{path} is larger than 1 MiB, which no settings are. Restore it.")
    try:
        values = parse_yaml(path.read_text("utf-8-sig"), "safe")
    except (YAMLError, UnicodeDecodeError, RecursionError) as error:
        raise TalismanError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise TalismanError(f"{path} must hold `name: value` settings. `talisman init` writes an example.")
    return values
