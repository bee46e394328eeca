"""The `dinov2` embedder: one pass of a frozen model per image, with features pooled per region."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from talisman.accel.backbone import Backbone
from talisman.accel.batching import map_batches
from talisman.embedding.windows import grid_windows, padded, pooling_weights
from talisman.media.images import load_image

if TYPE_CHECKING:
    from talisman.detection.mmdet.inference import Detector

_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)
_Images = list[tuple[int, np.ndarray]]  # each one's index among the paths, and its (w, h, w, h)


class FrozenEmbedder:
    def __init__(
        self, backbone: Backbone, image_size: int, region_count: int, detector: "Detector | None"
    ) -> None:
        self._backbone, self._detector = backbone, detector
        self._image_size, self._region_count = image_size, region_count

    def embed(self, paths: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        proposed = [each.xyxy for each in self._detector.propose(paths)] if self._detector else None

        def rows(images: _Images, patches: torch.Tensor, scenes: torch.Tensor) -> list[dict[str, np.ndarray]]:
            if proposed is None:
                boxes, vectors = self._distinct_windows(patches)
            else:
                boxes = [
                    np.vstack([proposed[index] / size, _WHOLE_IMAGE])[: self._region_count]
                    for index, size in images
                ]
                vectors = list(map(_pool, patches, boxes))
            return list(map(self._row, boxes, vectors, scenes.half().cpu().numpy()))

        return self._map(paths, rows)

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        def vectors(images: _Images, patches: torch.Tensor, _scenes: torch.Tensor) -> list[np.ndarray]:
            return list(map(_pool, patches, (boxes[index] / size for index, size in images)))

        return self._map(paths, vectors)

    def _row(self, boxes: np.ndarray, vectors: np.ndarray, scene: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "boxes": padded(boxes, self._region_count).astype(np.float16),
            **self.compress(padded(vectors, self._region_count)),
            "scene": scene,
            "count": np.array(len(boxes), np.int32),
        }

    @staticmethod
    def compress(vectors: np.ndarray) -> dict[str, np.ndarray]:
        scales = (np.abs(vectors).max(axis=1, keepdims=True) / 127).clip(min=1e-4).astype(np.float16)
        return {"vectors": (vectors / scales).round().clip(-127, 127).astype(np.int8), "scales": scales}

    def _distinct_windows(self, patches: torch.Tensor) -> tuple[list[np.ndarray], list[np.ndarray]]:
        windows, weights = _grid(patches.shape[1], patches.shape[2], patches.dtype, patches.device)
        vectors = torch.stack([weights @ each for each in patches.flatten(1, 2)]).float()
        # Taking off part of the whole image's vector sharpens the differences within it.
        kept = most_distinct(vectors - vectors[:, -1:] / 2, self._region_count)
        return list(windows[kept.cpu().numpy()]), list(
            vectors.take_along_dim(kept[..., None], 1).cpu().numpy()
        )

    def _map(self, paths: Sequence[str], read: Callable[..., list[Any]]) -> Iterator[Any]:
        """`read` gets a batch's images, their patch features and their scene vectors."""
        hardware, stride = self._backbone.hardware, self._backbone.stride

        def prepare(index: int) -> tuple[torch.Tensor, tuple[int, np.ndarray]]:
            image, size = load_image(paths[index], self._image_size)
            scale = min(1, self._image_size / max(size))
            width, height = (max(1, round(side * scale / stride)) * stride for side in size)
            pixels = torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.BILINEAR)))
            return hardware.upload(pixels).permute(2, 0, 1), (index, np.tile(size, 2))

        def compute(pixels: list[torch.Tensor], images: _Images) -> list[Any]:
            return read(images, *self._backbone(torch.stack(pixels)))

        return map_batches(range(len(paths)), prepare, compute, hardware)


def most_distinct(vectors: torch.Tensor, count: int) -> torch.Tensor:
    """(images, windows, d) to (images, count): furthest-first by cosine, from each image's last window.

    Most windows repeat sky, road or wall. A rare object is unlike the rest of its image, so it is kept.
    """
    unit, images = (
        torch.nn.functional.normalize(vectors, dim=2),
        torch.arange(len(vectors), device=vectors.device),
    )
    kept, nearest = [torch.full_like(images, unit.shape[1] - 1)], unit.new_full(unit.shape[:2], -1)
    while len(kept) < min(count, unit.shape[1]):
        nearest = torch.maximum(nearest, (unit[images, kept[-1], None] @ unit.mT)[:, 0])
        kept.append(nearest.argmin(1))
    return torch.stack(kept, 1)


@lru_cache(maxsize=64)
def _grid(
    rows: int, columns: int, dtype: torch.dtype, device: torch.device
) -> tuple[np.ndarray, torch.Tensor]:
    windows = grid_windows(rows, columns)
    return windows, torch.from_numpy(pooling_weights(windows, rows, columns)).to(device, dtype)


def _pool(patches: torch.Tensor, boxes: np.ndarray) -> np.ndarray:
    weights = torch.from_numpy(pooling_weights(boxes, *patches.shape[:2])).to(patches.device)
    return (weights @ patches.flatten(0, 1).float()).cpu().numpy()
