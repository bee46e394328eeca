"""What a detector and a trainer are, whichever framework is behind them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from talisman.data.tables import Dataset
from talisman.support.registry import Registry

if TYPE_CHECKING:
    from talisman.accel.hardware import Hardware


class Detections(NamedTuple):
    """One image's detections."""

    xyxy: np.ndarray  # (n, 4)
    scores: np.ndarray  # (n,)
    labels: np.ndarray  # (n,): indices into `Detector.classes`


class Proposals(NamedTuple):
    """One image's regions, as a detector sees them."""

    xyxy: np.ndarray  # (n, 4), the most object-like first
    probabilities: np.ndarray  # (n, classes + 1), background last
    features: np.ndarray  # (n, d): the box head's last shared layer; d is 0 for a one-stage detector
    image_size: tuple[int, int]  # (width, height)


class Detector(Protocol):
    """A trained model. Boxes are in pixels of the upright image, and each path gives one result."""

    classes: list[str]

    def __init__(
        self, config: Path, checkpoint: Path, hardware: "Hardware", feature_cache: Path | None = None
    ) -> None:
        """A frozen backbone may look for its features in the folder `feature_cache`, and leave them there."""

    @staticmethod
    def read_classes(config: Path, checkpoint: Path) -> list[str]:
        """`classes`, without building the model."""

    def detect(self, paths: Sequence[str]) -> Iterator[Detections]: ...

    def propose(self, paths: Sequence[str]) -> Iterator[Proposals]: ...

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[Proposals]:
        """What the model makes of given boxes, an (n, 4) array for each image."""


@dataclass(frozen=True)
class Training:
    """What to train, from what, and for how long."""

    config: Path
    classes: Sequence[str]
    work_dir: Path  # holds what a rerun resumes from; it must be particular to these inputs
    output: Path
    hardware: "Hardware"
    seed: int = 0
    start_from: Path | None = None  # None: the config's `load_from`, or else its pretrained backbone
    epochs: int | None = None  # None keeps the config's schedule
    lr_scale: float = 1.0
    processes: int = 1
    seconds_between_saves: float = 30
    new_images: Collection[str] = ()  # the ids of those that were picked, and have just been labelled
    repeat_new: int = 1  # how often an epoch shows each of them
    feature_cache: Path | None = None  # a folder for a frozen backbone's features; None: inside `work_dir`


# Writes `Training.output`, and beside it with the suffix `.py` a config that loads it.
Trainer = Callable[[Training, Dataset], None]

DETECTORS = Registry[type[Detector]]("detector", mmdet="talisman.detection.mmdet.inference:MMDetector")
TRAINERS = Registry[Trainer]("trainer", mmdet="talisman.detection.mmdet.training:train")
