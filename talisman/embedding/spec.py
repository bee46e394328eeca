"""What to embed with: a plain description, from which any process can build the embedder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from talisman.detection.files import DetectorFiles
from talisman.support.errors import TalismanError, unknown
from talisman.support.files import digest_file, digest_values
from talisman.support.hub import hub_file

EMBEDDERS = ("dinov2", "detector")
DEVICES = ("auto", "cpu", "cuda")
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
# Raise this when a change to an embedder makes stored vectors incomparable with new ones.
_RECIPE = 1


class Embedder(Protocol):
    def embed(self, paths: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        """Each image's row of the store: `boxes` as fractions of the image, their `vectors`, and more."""

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The vectors of given pixel boxes, one array per image."""


@dataclass(frozen=True)
class EmbedderSpec:
    name: str = "dinov2"
    detector: DetectorFiles | None = None  # for dinov2 it supplies the regions; None means the grid
    regions_kept: int | None = None
    model: str = DINOV2
    image_size: int = 560
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.name not in EMBEDDERS:
            raise unknown("embedder", self.name, EMBEDDERS)
        if self.device not in DEVICES:
            raise unknown("device", self.device, DEVICES)
        if self.name == "detector" and self.detector is None:
            raise TalismanError(
                "The detector embedder, and strategies that read a detector's output, need a trained "
                "model. Give --config and --checkpoint, or use dinov2 with an SMI strategy."
            )

    @property
    def region_count(self) -> int:
        return self.regions_kept or (100 if self.name == "detector" else 60)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two specs whose vectors can be compared. The device is no part of it."""
        recipe = [
            _RECIPE,
            self.name,
            self.detector and self.detector.digest(),
            self.region_count,
            self.precision,
        ]
        if self.name == "dinov2":
            recipe += [self.image_size, *(digest_file(file) for file in self.model_files())]
        return f"{self.name}-{digest_values(*recipe)}"

    def model_files(self) -> list[Path]:
        """timm's `config.json` and `model.safetensors`, from a local folder or the hub."""
        names = ["config.json", "model.safetensors"]
        if not Path(self.model).is_dir():
            return [
                hub_file(self.model if "/" in self.model else f"timm/{self.model}", name) for name in names
            ]
        for name in names:
            if not (Path(self.model) / name).is_file():
                raise TalismanError(
                    f"{self.model} has no {name}. `embed.model` must hold a timm model's files."
                )
        return [Path(self.model) / name for name in names]

    def build(self) -> Embedder:
        from talisman.accel.hardware import Hardware

        hardware = Hardware.choose(self.device, self.precision)
        detector = None
        if self.detector:
            from talisman.detection.mmdet.inference import Detector

            detector = Detector(self.detector.config, self.detector.checkpoint, hardware)
        if self.name == "detector" and detector:
            from talisman.embedding.detector import DetectorEmbedder

            return DetectorEmbedder(detector, self.region_count)
        from talisman.accel.backbone import Backbone
        from talisman.embedding.frozen import FrozenEmbedder

        config_file, weights_file = self.model_files()
        return FrozenEmbedder(
            Backbone(config_file, weights_file, hardware), self.image_size, self.region_count, detector
        )
