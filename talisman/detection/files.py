"""A detector's config and checkpoint. Finding and identifying them loads no framework."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from talisman.data.tables import DETECTIONS, XYXY, paths_of
from talisman.detection.predictions.table import Predictions
from talisman.detection.protocols import DETECTORS, Detector
from talisman.support.errors import TalismanError, unknown
from talisman.support.files import digest_file, digest_values
from talisman.support.progress import track

if TYPE_CHECKING:
    from talisman.accel.hardware import Hardware


def find_config(name: str | Path, root: Path = Path()) -> Path:
    """A config file, or one of Talisman's own by name."""
    if Path(name).suffix:
        if not (root / name).is_file():
            raise TalismanError(f"There is no config at {root / name}. Check `detector.config` or --config.")
        return (root / name).absolute()
    folder = Path(str(resources.files("talisman.mmdet_configs")))
    bundled = {path.stem: path for path in folder.glob("[!_]*.py")}
    if str(name) not in bundled:
        raise unknown("detector config", str(name), bundled)
    return bundled[str(name)]


def config_digest(path: Path) -> str:
    """Covers the files that the config inherits from."""
    bases = re.search(
        r"^_base_\s*=\s*(\[.*?\]|\(.*?\)|[^\n]*)", path.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )
    parents = [path.parent / name for name in re.findall(r"""["']([^"']+)["']""", bases[1] if bases else "")]
    return digest_values(digest_file(path), [config_digest(parent) for parent in parents if parent.is_file()])


@dataclass(frozen=True)
class DetectorFiles:
    """A trained detector on disk. `backend` is a name in `DETECTORS`."""

    config: Path
    checkpoint: Path
    backend: str = "mmdet"
    feature_cache: Path | None = None

    @classmethod
    def given(cls, config: str | Path | None, checkpoint: str | Path | None) -> "DetectorFiles | None":
        if config is None and checkpoint is None:
            return None
        if config is None or checkpoint is None:
            raise TalismanError(
                "A detector is a config and a checkpoint. Give both --config and --checkpoint."
            )
        return cls(find_config(config), Path(checkpoint).absolute())

    def digest(self) -> str:
        if not self.checkpoint.is_file():
            raise TalismanError(
                f"There is no checkpoint at {self.checkpoint}. Check `detector.checkpoint` or --checkpoint."
            )
        return digest_values(config_digest(self.config), digest_file(self.checkpoint))

    def classes(self) -> list[str]:
        return DETECTORS[self.backend].read_classes(self.config, self.checkpoint)

    def load(self, hardware: "Hardware") -> Detector:
        return DETECTORS[self.backend](self.config, self.checkpoint, hardware, self.feature_cache)

    def predict(self, images: pa.Table, device: str, precision: str) -> Predictions:
        """Run it on those IMAGES."""
        paths = paths_of(images)
        return Predictions(self.detect(paths, device, precision), frozenset(paths), self.classes())

    def detect(self, paths: Mapping[str, str], device: str, precision: str) -> pa.Table:
        """Its DETECTIONS in the images, whose `paths` are by id."""
        from talisman.accel.hardware import Hardware

        detector = self.load(Hardware.choose(device, precision))
        classes, batches = pa.array(detector.classes), []
        detections = track(detector.detect(list(paths.values())), "Detecting", len(paths))
        for image_id, (xyxy, scores, labels) in zip(paths, detections, strict=True):
            columns = {"image_id": [image_id] * len(scores), "label": classes.take(labels), "score": scores}
            batches.append(pa.record_batch({**columns, **dict(zip(XYXY, xyxy.T, strict=True))}, DETECTIONS))
        return pa.Table.from_batches(batches, DETECTIONS).combine_chunks()
