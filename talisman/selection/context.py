"""Scene context: a pedestrian at night is a pedestrian, in a picture of the night.

A context gives each image a bonus, in standard deviations of the region match.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from talisman.selection.similarity import unit

_SLICE_WEIGHT = 2.0
_LIKENESS_WEIGHT = 0.5
_RIDGE = 1e-3


@dataclass(frozen=True)
class SceneContext:
    direction: np.ndarray  # each image's whitened scene vector is projected on this
    bonus: Callable[[np.ndarray], np.ndarray]  # from the whole pool's projections


def slice_context(inside: np.ndarray, outside: np.ndarray) -> SceneContext:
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
    return SceneContext(
        weights[:-1], lambda projected: -_SLICE_WEIGHT * np.logaddexp(0, -projected - weights[-1])
    )


def likeness_context(query_scenes: np.ndarray) -> SceneContext:
    """Where no labels tell the slice apart: how much a scene resembles the query's own."""

    def bonus(projected: np.ndarray) -> np.ndarray:
        return _LIKENESS_WEIGHT * (projected - projected.mean()) / max(projected.std(), 1e-6)

    return SceneContext(unit(query_scenes.mean(axis=0)), bonus)
