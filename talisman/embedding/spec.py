"""What to embed with: a plain description, from which any process can build the encoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from talisman.detection.files import DetectorFiles
from talisman.embedding.regions import Regions
from talisman.support.errors import TalismanError, unknown
from talisman.support.files import digest_values
from talisman.support.hub import DINOV2
from talisman.support.registry import Registry

if TYPE_CHECKING:
    import torch

    from talisman.accel.hardware import Hardware

DEVICES = ("auto", "cpu", "cuda")
# Raise this when a change to an encoder makes stored vectors incomparable with new ones.
_RECIPE = 1


class Encoder(Protocol):
    """Gives regions their embeddings. One that also has `patches` and `isolate`, as `FrozenEncoder` does,
    gives picks finer boxes and makes more of crops. One that is also a `PixelEncoder` keeps a GPU busy.
    """

    def embed(self, paths: Sequence[str]) -> Iterator[Regions]:
        """The images' rows of the store, in order, in batches of any size."""

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """For each image, the (n, d) embeddings of (n, 4) boxes in its pixels."""


# From a batch's paths and (images, rows, columns, d) patch features to each image's regions: at most
# `region_count` boxes (n, 4), as fractions of the image, and their embeddings (n, d). Either may be
# an array, or a tensor that is still on the device.
Proposer = Callable[[Sequence[str], "torch.Tensor"], Sequence[tuple[Any, Any]]]


@dataclass(frozen=True)
class ProposerKind:
    """A way to choose which regions of an image get an embedding."""

    build: Callable[["EmbeddingSpec"], Proposer]
    outlines_objects: bool = True  # otherwise a pick's box is pieced together from several regions
    reads_detector: bool = False
    version: int | None = 1  # with its name, it tells its stored regions apart; None for those of 0.1.0


@dataclass(frozen=True)
class EncoderKind:
    """A kind of encoder, and what goes with it."""

    build: Callable[["EmbeddingSpec"], Encoder]
    matcher: str = "cosine"  # the one that suits its embeddings
    regions_kept: int = 60
    reads_detector: bool = False  # so its embeddings change whenever the detector is retrained
    identity: Callable[["EmbeddingSpec"], Sequence[Any]] = lambda _: ()  # whatever else decides them


PROPOSERS = Registry[ProposerKind](
    "proposer", grid="talisman.embedding.proposers:GRID", detector="talisman.embedding.proposers:DETECTOR"
)
ENCODERS = Registry[EncoderKind](
    "encoder",
    dinov2="talisman.embedding.frozen:FROZEN",
    detector="talisman.embedding.box_head:BOX_HEAD",
    siglip="talisman.embedding.words:WORDS",
)


@dataclass(frozen=True)
class EmbeddingSpec:
    """`encoder` and `proposer` are names in the registries above."""

    encoder: str = "dinov2"
    detector: DetectorFiles | None = None
    proposer: str = "grid"
    regions_kept: int | None = None
    model: str = DINOV2  # a timm model's name, or a folder with one
    image_size: int = 560
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise unknown("device", self.device, DEVICES)
        if not self.detector and (self.kind.reads_detector or PROPOSERS[self.proposer].reads_detector):
            raise TalismanError(
                "That embedder, those regions or that strategy need a trained detector. Give --config and "
                "--checkpoint (in a workspace, `detector.checkpoint`), or use dinov2 with an SMI strategy."
            )

    @property
    def kind(self) -> EncoderKind:
        return ENCODERS[self.encoder]

    @property
    def region_count(self) -> int:
        return self.regions_kept or self.kind.regions_kept

    @property
    def outlines_objects(self) -> bool:
        return self.kind.reads_detector or PROPOSERS[self.proposer].outlines_objects

    @cached_property
    def hardware(self) -> "Hardware":
        from talisman.accel.hardware import Hardware

        return Hardware.choose(self.device, self.precision)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two specs whose embeddings can be compared. The device is no part of it."""
        recipe = [
            _RECIPE,
            self.encoder,
            self.detector and self.detector.digest(),
            self.region_count,
            self.precision,
        ]
        if version := PROPOSERS[self.proposer].version:
            recipe += [self.proposer, version]
        return f"{self.encoder}-{digest_values(*recipe, *self.kind.identity(self))}"

    def build(self) -> Encoder:
        return self.kind.build(self)
