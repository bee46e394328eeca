"""Scene context: a pedestrian at night is a pedestrian, in a picture of the night."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talisman.selection.evidence_weights import standardiser

_SLICE_WEIGHT = 2.0
_RIDGE = 1e-3


class Context(NamedTuple):
    """Maps (n, d) whitened scenes to each image's bonus, in standard deviations of the region match."""

    direction: np.ndarray  # (d,)
    bonus_for: Callable[[np.ndarray], np.ndarray]  # from the scenes' (n,) products with it

    def __call__(self, scenes: np.ndarray) -> np.ndarray:
        return self.bonus_for(scenes @ self.direction)


def slice_context(inside: np.ndarray, outside: np.ndarray) -> Context:
    """The log probability of being in the slice, by logistic regression on labelled scenes.

    It levels off, so among images well inside the slice the region match alone decides.
    """
    scenes = np.vstack([inside, outside]).astype(np.float64)
    scenes = np.column_stack([scenes, np.ones(len(scenes))])
    is_inside = np.arange(len(scenes)) < len(inside)
    balance = np.where(is_inside, 0.5 / len(inside), 0.5 / len(outside))
    weights = np.zeros(scenes.shape[1])
    for _newton_step in range(8):
        chance = 1 / (1 + np.exp(-scenes @ weights))
        gradient = scenes.T @ (balance * (chance - is_inside)) + _RIDGE * weights
        curvature = (scenes.T * (balance * chance * (1 - chance))) @ scenes + _RIDGE * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, gradient)
    direction, intercept = weights[:-1].astype(np.float32), float(weights[-1])
    return Context(direction, lambda products: -_SLICE_WEIGHT * np.logaddexp(0, -products - intercept))


def likeness_context(examples: np.ndarray, sample: np.ndarray, weight: float) -> Context:
    """Where no labels tell the slice apart: how much a scene resembles the examples', beside the pool's `sample`."""
    direction = examples.mean(axis=0)
    standardise = standardiser(sample @ direction)
    return Context(direction, lambda products: weight * standardise(products))
