"""What a target's regions look like, guessed from whole images: what the best have, and the runners-up lack."""

import numpy as np

from talisman.search.space import Space
from talisman.selection.similarity import unit

GUESS_DEPTH = 300  # as far down a ranking as a guess looks
_BEST, _FIRST_RIVAL = 20, 100
_SEED_IMAGES, _SEED_RIVALS, _SEEDS = 10, 40, 10


def guess_direction(space: Space, ranking: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A (d,) unit vector. `ranking` is rows of the space, best first; `known` is a (d,) hint, or zeros."""
    best = ranking[: min(_BEST, max(3, len(ranking) // 10))]
    rivals = ranking[min(_FIRST_RIVAL, len(ranking) // 3) : GUESS_DEPTH]

    def contrast(direction: np.ndarray, **options: float) -> np.ndarray:
        ours, theirs = (space.blend(rows, direction, **options).mean(axis=0) for rows in (best, rivals))
        return ours - theirs

    guess = unit(contrast(known, sharpness=0)) + (known if known.any() else _seed(space, best, rivals))
    for _ in range(2):
        guess = contrast(guess)
    return unit(guess)


def _seed(space: Space, best: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """The regions of the best images that the other best images have too, and the rivals do not.

    With few images, a difference of means alone is of their backgrounds.
    """
    sources = best[:_SEED_IMAGES]
    regions = space.region(sources, slice(None))
    owners, regions = np.repeat(sources, regions.shape[1]), regions.reshape(-1, regions.shape[2])
    rivals = rivals[:: max(1, len(rivals) // _SEED_RIVALS)]
    ours, theirs = (space.region_cosines(rows, regions).max(axis=1) for rows in (best, rivals))
    elsewhere = (ours * (best[:, None] != owners)).sum(axis=0) / max(1, len(best) - 1)
    return unit(regions[np.argsort(theirs.mean(axis=0) - elsewhere, kind="stable")[:_SEEDS]].sum(axis=0))
