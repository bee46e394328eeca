"""The `dinov2` embedder: one pass of a frozen model per image, with features pooled per region."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from talisman.batching import map_batches
from talisman.datasets.images import load_image
from talisman.embedding.backbone import Backbone
from talisman.embedding.regions import grid_windows, most_distinct, padded, pooling_weights

if TYPE_CHECKING:
    from talisman.detection.inference import Detector

_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


class FrozenEmbedder:
    def __init__(
        self, backbone: Backbone, image_size: int, region_count: int, detector: "Detector | None"
    ) -> None:
        self._backbone, self._detector = backbone, detector
        self._image_size, self._region_count = image_size, region_count

    def embed(self, paths: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        proposed = [each.xyxy for each in self._detector.propose(paths)] if self._detector else None

        def row(
            index: int, size: np.ndarray, patches: torch.Tensor, scene: torch.Tensor
        ) -> dict[str, np.ndarray]:
            if proposed is None:
                boxes, vectors = self._distinct_windows(patches)
            else:
                boxes = np.vstack([proposed[index] / size, _WHOLE_IMAGE])[: self._region_count]
                vectors = _pool(patches, boxes)
            return {
                "boxes": padded(boxes, self._region_count).astype(np.float16),
                **self.compress(padded(vectors, self._region_count)),
                "scene": scene.half().cpu().numpy(),
                "count": np.array(len(boxes), np.int32),
            }

        return self._map(paths, row)

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        return self._map(paths, lambda index, size, patches, _: _pool(patches, boxes[index] / size))

    @staticmethod
    def compress(vectors: np.ndarray) -> dict[str, np.ndarray]:
        scales = (np.abs(vectors).max(axis=1, keepdims=True) / 127).clip(min=1e-4).astype(np.float16)
        return {"vectors": (vectors / scales).round().clip(-127, 127).astype(np.int8), "scales": scales}

    def _distinct_windows(self, patches: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        windows, weights = _grid(patches.shape[0], patches.shape[1], patches.dtype, patches.device)
        vectors = (weights @ patches.flatten(0, 1)).float().cpu().numpy()
        # Taking off part of the whole image's vector sharpens the differences within it.
        kept = most_distinct(vectors - vectors[-1] / 2, self._region_count)
        return windows[kept], vectors[kept]

    def _map(self, paths: Sequence[str], read: Callable[..., Any]) -> Iterator[Any]:
        """`read` gets an image's index, its (w, h, w, h), its patch features and its scene vector."""
        hardware, stride = self._backbone.hardware, self._backbone.stride

        def prepare(index: int) -> tuple[torch.Tensor, tuple[int, np.ndarray]]:
            image, size = load_image(paths[index], self._image_size)
            scale = min(1, self._image_size / max(size))
            width, height = (max(1, round(side * scale / stride)) * stride for side in size)
            pixels = torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.BILINEAR)))
            return hardware.upload(pixels).permute(2, 0, 1), (index, np.tile(size, 2))

        def compute(pixels: list[torch.Tensor], contexts: list[tuple[int, np.ndarray]]) -> list[Any]:
            outputs = zip(contexts, *self._backbone(torch.stack(pixels)), strict=True)
            return [read(*context, patches, scene) for context, patches, scene in outputs]

        return map_batches(range(len(paths)), prepare, compute, hardware)


@lru_cache(maxsize=64)
def _grid(
    rows: int, columns: int, dtype: torch.dtype, device: torch.device
) -> tuple[np.ndarray, torch.Tensor]:
    windows = grid_windows(rows, columns)
    return windows, torch.from_numpy(pooling_weights(windows, rows, columns)).to(device, dtype)


def _pool(patches: torch.Tensor, boxes: np.ndarray) -> np.ndarray:
    weights = torch.from_numpy(pooling_weights(boxes, *patches.shape[:2])).to(patches.device)
    return (weights @ patches.flatten(0, 1).float()).cpu().numpy()
