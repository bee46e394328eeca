"""The paper's embedder: the detector's proposals, box-head features and class probabilities."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from talisman.embedding.windows import padded, share_among_classes

if TYPE_CHECKING:
    from talisman.detection.mmdet.inference import Detector


class DetectorEmbedder:
    def __init__(self, detector: "Detector", region_count: int) -> None:
        self._detector, self._region_count = detector, region_count

    def embed(self, paths: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        for proposals in self._detector.propose(paths):
            kept = share_among_classes(proposals.probabilities, self._region_count)
            arrays = {
                "boxes": proposals.xyxy / np.tile(proposals.image_size, 2),
                "probabilities": proposals.probabilities,
                **({"vectors": proposals.features} if self._detector.is_two_stage else {}),
            }
            row = {
                name: padded(array[kept], self._region_count).astype(np.float16)
                for name, array in arrays.items()
            }
            yield {**row, "count": np.array(len(kept), np.int32)}

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        return (described.features for described in self._detector.describe(paths, boxes))
