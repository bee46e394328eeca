"""The parts of the baselines. `probabilities` is images x regions x (classes + 1), background last.

A region-level score is images x regions; higher means more worth labelling.
"""

import numpy as np

from talisman.selection.greedy import Objective


def binary_entropy(probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(1e-7, 1 - 1e-7)
    return -(clipped * np.log2(clipped) + (1 - clipped) * np.log2(1 - clipped))


def entropy(probabilities: np.ndarray) -> np.ndarray:
    return binary_entropy(probabilities[..., :-1]).max(axis=-1)


def margin(probabilities: np.ndarray) -> np.ndarray:
    ordered = np.sort(probabilities, axis=-1)
    return 1 - (ordered[..., -1] - ordered[..., -2])


def least_confidence(probabilities: np.ndarray) -> np.ndarray:
    return 1 - probabilities.max(axis=-1)


def gradient_embedding(probabilities: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The classifier's loss gradient were its predictions true, as a `weights`-ed sum over regions."""
    error = probabilities - np.eye(probabilities.shape[-1], dtype=np.float32)[probabilities.argmax(axis=-1)]
    return ((error * weights[..., None]).transpose(0, 2, 1) @ features).reshape(len(features), -1)


class FurthestFirst(Objective):
    """Squared distance to the nearest centre, where each pick becomes a centre.

    With `rng`, the gains are scaled by noise such that the largest is a draw in proportion to that
    distance: k-means++ seeding.
    """

    def __init__(
        self, points: np.ndarray, centres: np.ndarray, rng: np.random.Generator | None = None
    ) -> None:
        self._points, self._rng = points, rng
        self._lengths = np.einsum("ij,ij->i", points, points)
        self._nearest = self._distances(centres) if len(centres) else np.full(len(points), np.inf)
        super().__init__(self._noisy(self._nearest if len(centres) else self._lengths))

    def add(self, index: int) -> bool:
        self._nearest = np.minimum(self._nearest, self._distances(self._points[index, None]))
        return self._lower_to(self._noisy(self._nearest))

    def _distances(self, centres: np.ndarray) -> np.ndarray:
        return (self._lengths + ((centres**2).sum(axis=1) - 2 * self._points @ centres.T).min(axis=1)).clip(
            min=0
        )

    def _noisy(self, distances: np.ndarray) -> np.ndarray:
        return distances / self._rng.exponential(size=len(distances)) if self._rng else distances
