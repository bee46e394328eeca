"""The paper's encoder: a detector's proposals, with its box head's features and class probabilities."""

from collections.abc import Iterator, Sequence

import numpy as np

from talisman.embedding.regions import Regions
from talisman.embedding.spec import EmbeddingSpec, EncoderKind
from talisman.embedding.windows import share_among_classes


class BoxHeadEncoder:
    """A one-stage detector has no such features, and gives only boxes and probabilities."""

    def __init__(self, spec: EmbeddingSpec) -> None:
        assert spec.detector
        self._detector, self._region_count = spec.detector.load(spec.hardware), spec.region_count

    def embed(self, paths: Sequence[str]) -> Iterator[Regions]:
        for xyxy, probabilities, features, size in self._detector.propose(paths):
            kept = share_among_classes(probabilities, self._region_count)
            boxes = xyxy[kept] / np.tile(size, 2)
            yield Regions.of_one(
                self._region_count, boxes=boxes, probabilities=probabilities[kept], vectors=features[kept]
            )

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        return (described.features for described in self._detector.describe(paths, boxes))


BOX_HEAD = EncoderKind(BoxHeadEncoder, matcher="cosine", regions_kept=100, reads_detector=True)
