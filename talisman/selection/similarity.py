"""Cosines between regions and examples, and the whitening and negatives that sharpen them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from talisman.accel.hardware import Hardware, reuse_freed_memory

_OWN_WEIGHT = 0.25  # of an example itself, beside the mean of its target's examples
_NEGATIVE_WEIGHT = 0.4
_CHUNK_VALUES = 500_000  # a chunk of regions in fp32 stays in the CPU's cache

# The store's buffers are read-only, and stay unwritten.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


@dataclass(frozen=True)
class Whitening:
    """Centres vectors and evens out their variance, so that what all regions share stops counting."""

    mean: np.ndarray
    matrix: np.ndarray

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
    """The direction of a target. However many its labelled examples, they never outweigh the query."""
    return unit(query.mean(axis=0) + labeled.sum(axis=0) / (len(labeled) + 10))


def probes(query: np.ndarray, centre: np.ndarray, negatives: list[np.ndarray]) -> np.ndarray:
    """Each example, drawn towards its target's prototype and away from each group of look-alikes."""
    away = sum(len(group) / (len(group) + 3) * unit(group.mean(axis=0)) for group in negatives if len(group))
    return unit(unit(centre + _OWN_WEIGHT * query) - _NEGATIVE_WEIGHT * away)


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

    def best_cosines(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        """(images, directions): the largest cosine over each image's regions."""
        return torch.cat([cosines.amax(1) for _, cosines in self._chunks(arrays)]).cpu().numpy()

    def best_regions(self, arrays: dict[str, np.ndarray], columns: slice) -> dict[str, np.ndarray]:
        """Per image: each region's best `cosines`, and the best region's `column` and unit `vector`."""
        scores, winners, vectors = [], [], []
        for chunk, cosines in self._chunks(arrays):
            best, column = cosines[:, :, columns].max(2)
            rows, region = torch.arange(len(chunk)), best.argmax(1)
            scores.append(best)
            winners.append(column[rows, region] + (columns.start or 0))
            vectors.append(F.normalize(chunk[rows, region], dim=1))
        found = {"cosines": scores, "column": winners, "vector": vectors}
        return {name: torch.cat(parts).cpu().numpy() for name, parts in found.items()}

    def _chunks(self, arrays: dict[str, np.ndarray]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        device = self._hardware.device
        stored = torch.from_numpy(arrays["vectors"]).to(device)
        step = len(stored) if device == "cuda" else max(1, _CHUNK_VALUES // stored[0].numel())
        for start in range(0, len(stored), step):
            chunk = stored[start : start + step]
            if self._whitening:
                matrix, offset = self._whitening
                scales = torch.tensor(
                    arrays["scales"][start : start + step], dtype=torch.float32, device=device
                )
                chunk = (chunk.to(matrix.dtype) @ matrix).float().mul_(scales).sub_(offset)
            else:
                chunk = chunk.float()
            lengths = torch.linalg.vector_norm(chunk, dim=2, keepdim=True).clamp_(min=1e-12)
            yield chunk, (chunk @ self._directions.T).div_(lengths)
