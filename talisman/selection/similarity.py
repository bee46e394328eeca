"""Cosines between regions and examples, and the whitening and negatives that sharpen them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from talisman.accel.hardware import Hardware
from talisman.support.memory import reuse_freed_memory

_OWN_WEIGHT = 0.25  # of an example itself, beside the mean of its target's examples
_CHUNK_VALUES = 500_000  # a chunk of regions in fp32 stays in the CPU's cache


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


@dataclass(frozen=True)
class Whitening:
    """Centres vectors and evens out their variance, so that what all regions share stops counting."""

    mean: np.ndarray  # (d,)
    matrix: np.ndarray  # (d, d)

    @classmethod
    def fit(cls, background: np.ndarray, shrinkage: float) -> "Whitening":
        """`shrinkage` x the mean eigenvalue is added to each, or noise directions would be blown up."""
        mean = background.mean(axis=0)
        centred = torch.from_numpy(background - mean)
        values, directions = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
        scales = (values.clamp(min=0) + shrinkage * values.mean() + 1e-9).rsqrt()
        return cls(mean, (directions * scales).float().numpy())

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return unit((vectors - self.mean) @ self.matrix)


def prototype(query: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    """The (d,) direction of a target. However many the (m, d) labelled examples, they never outweigh the query.

    >>> prototype(np.array([[1.0, 0.0]]), np.tile([0.0, 1.0], (30, 1)))
    array([0.8, 0.6])
    """
    return unit(query.sum(axis=0) / max(len(query), 1) + labeled.sum(axis=0) / (len(labeled) + 10))


def steer(examples: np.ndarray, centre: np.ndarray, away: np.ndarray) -> np.ndarray:
    """The (n, d) examples, drawn towards their (d,) prototype and pushed by what `repulsion` gives.

    >>> steer(np.array([[1.0, 0.0]]), np.array([1.0, 0.0]), np.array([0.0, 0.75]))
    array([[ 0.8, -0.6]])
    """
    return unit(unit(centre + _OWN_WEIGHT * examples) - away)


def repulsion(negatives: np.ndarray, most: float, half_at: int) -> np.ndarray:
    """The (d,) direction of (n, d) hard negatives. Its length grows with their number, towards `most`."""
    return most * len(negatives) / (len(negatives) + half_at) * unit(negatives.sum(axis=0))


def weakest_match(regions: torch.Tensor) -> float:
    """The best cosine that all but the oddest 2% of a pool's own regions find in its other images.

    `regions` are (images, regions, d) unit vectors of a sample. An example that finds less matches nothing.
    """
    images = torch.arange(100) % len(regions)
    chosen = torch.from_numpy(np.random.default_rng(0).integers(regions.shape[1], size=len(images)))
    found = (regions @ regions[images, chosen].T).amax(1).float().cpu()
    found[images, torch.arange(len(images))] = -1
    return float(found.amax(0).quantile(0.02))


class RegionScorer:
    """Cosines of stored regions with fixed directions, a chunk of images at a time."""

    def __init__(self, directions: np.ndarray, whitening: Whitening | None, hardware: Hardware) -> None:
        reuse_freed_memory()
        self._hardware = hardware
        self._directions = torch.tensor(unit(directions), dtype=torch.float32, device=hardware.device)
        self._whitening = None
        if whitening:
            self._whitening = (
                torch.tensor(whitening.matrix, dtype=hardware.dtype, device=hardware.device),
                torch.tensor(whitening.mean @ whitening.matrix, device=hardware.device),
            )

    def best_cosines(self, vectors: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
        """(images, regions, d) stored vectors to (images, directions): the largest cosine over the regions."""
        return torch.cat([cosines.amax(1) for _, cosines in self._chunks(vectors, scales)]).cpu().numpy()

    def best_regions(self, vectors: np.ndarray, scales: np.ndarray | None = None) -> list[np.ndarray]:
        """Each region's best cosine (images, regions); the best region's unit vector, and its direction's index."""
        parts = []
        for chunk, cosines in self._chunks(vectors, scales):
            best, column = cosines.max(2)
            rows, region = torch.arange(len(chunk)), best.argmax(1)
            parts.append((best, F.normalize(chunk[rows, region], dim=1), column[rows, region]))
        return [torch.cat(each).cpu().numpy() for each in zip(*parts, strict=True)]

    def _chunks(self, vectors: np.ndarray, scales: Any) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        device = self._hardware.device
        stored = torch.from_dlpack(vectors).to(
            device
        )  # unlike `from_numpy`, it takes the store's read-only buffers
        step = len(stored) if device == "cuda" else max(1, _CHUNK_VALUES // stored[0].numel())
        for start in range(0, len(stored), step):
            chunk = stored[start : start + step]
            if self._whitening:
                matrix, offset = self._whitening
                factors = torch.tensor(scales[start : start + step], dtype=torch.float32, device=device)
                chunk = (chunk.to(matrix.dtype) @ matrix).float().mul_(factors).sub_(offset)
            else:
                chunk = chunk.float()
            lengths = torch.linalg.vector_norm(chunk, dim=2, keepdim=True).clamp_(min=1e-12)
            yield chunk, (chunk @ self._directions.T).div_(lengths)
