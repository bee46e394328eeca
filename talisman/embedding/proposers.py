"""Which regions of an image get an embedding: windows on a grid, or a detector's proposals."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from talisman.embedding.spec import EmbeddingSpec, Proposer, ProposerKind
from talisman.embedding.windows import grid_windows, pooling_weights

if TYPE_CHECKING:
    from torch import Tensor

_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


def pool_patches(patches: "Tensor", boxes: np.ndarray) -> np.ndarray:
    """One image's (rows, columns, d) features, averaged over (n, 4) boxes in fractions: (n, d)."""
    features = patches.flatten(0, 1).float()
    return (features.new_tensor(pooling_weights(boxes, *patches.shape[:2])) @ features).cpu().numpy()


def most_distinct(vectors: "Tensor", count: int) -> "Tensor":
    """(images, windows, d) to (images, count): furthest-first by cosine, from each image's last window.

    Most windows repeat sky, road or wall. A rare object is unlike the rest of its image, so it is kept.
    """
    import torch

    unit, images = (
        torch.nn.functional.normalize(vectors, dim=2),
        torch.arange(len(vectors), device=vectors.device),
    )
    # On a GPU, all pairs at once cost less than reading every window again for each that is kept.
    pairs = unit.half() @ unit.half().mT if unit.is_cuda else None
    kept, nearest = [torch.full_like(images, unit.shape[1] - 1)], unit.new_full(unit.shape[:2], -1)
    while len(kept) < min(count, unit.shape[1]):
        cosines = (unit[images, kept[-1], None] @ unit.mT)[:, 0] if pairs is None else pairs[images, kept[-1]]
        nearest = torch.maximum(nearest, cosines)
        kept.append(nearest.argmin(1))
    return torch.stack(kept, 1)


def _on_grid(spec: EmbeddingSpec) -> Proposer:
    import torch

    @lru_cache(maxsize=64)
    def grid(rows: int, columns: int) -> tuple["Tensor", "Tensor"]:
        windows, device = grid_windows(rows, columns), spec.hardware.device
        weights = torch.from_numpy(pooling_weights(windows, rows, columns))
        return torch.from_numpy(windows).to(device), weights.to(device, spec.hardware.dtype)

    def propose(_paths: Sequence[str], patches: "Tensor") -> list[tuple["Tensor", "Tensor"]]:
        (windows, weights), features = grid(*patches.shape[1:3]), patches.flatten(1, 2)
        # A CPU is faster at plain products, and a GPU at one for the whole batch.
        pooled = weights @ features if patches.is_cuda else torch.stack([weights @ each for each in features])
        vectors = pooled.float()
        # Taking off part of the whole image's vector sharpens the differences within it.
        kept = most_distinct(vectors - vectors[:, -1:] / 2, spec.region_count)
        return list(zip(windows[kept], vectors.take_along_dim(kept[..., None], 1), strict=True))

    return propose


def _by_detector(spec: EmbeddingSpec) -> Proposer:
    assert spec.detector
    detector = spec.detector.load(spec.hardware)

    def propose(paths: Sequence[str], patches: "Tensor") -> list[tuple[np.ndarray, np.ndarray]]:
        fractions = (each.xyxy / np.tile(each.image_size, 2) for each in detector.propose(paths))
        boxes = [np.vstack([each, _WHOLE_IMAGE])[: spec.region_count] for each in fractions]
        return list(zip(boxes, map(pool_patches, patches, boxes), strict=True))

    return propose


GRID = ProposerKind(_on_grid, outlines_objects=False, version=None)
DETECTOR = ProposerKind(_by_detector, reads_detector=True, version=None)
