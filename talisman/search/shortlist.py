"""Narrowing a pool that is too large to hold in memory to the images worth matching exactly."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from talisman.search.profile import Profile
from talisman.search.space import Space
from talisman.selection.similarity import RegionScorer

_CHUNK = 20_000


def shortlist(
    space: Space, pool: pa.Table, profiles: Sequence[Profile], directions: Sequence[np.ndarray], count: int
) -> pa.Table:
    """About `count` images, shared among the profiles' looks. Each profile has (looks, d) `directions`."""
    scorer = RegionScorer(np.vstack(directions), space.whiten, space.embeddings.spec.hardware)
    (cosines,) = space.embeddings.score(
        pool, ["vectors", "scales"], lambda each: [scorer.best_cosines(each.vectors, each.scales)]
    )
    scores = cosines / space.cosines(space.hold(space.sample), np.vstack(directions)).std(axis=0).clip(
        min=1e-6
    )
    owners = np.repeat(np.arange(len(profiles)), [len(each) for each in directions])
    for start in range(0, len(pool), _CHUNK):
        images = pool[start : start + _CHUNK]
        views = space.views_of(images)
        context = space.context_of(space.embeddings.read(images, ["scene"]).scene, views)
        scores[start : start + _CHUNK] += np.column_stack([each.bonus(context, views) for each in profiles])[
            :, owners
        ]
    each = min(len(pool) - 1, max(1, count // len(owners)))
    return pool.take(np.unique(np.argpartition(-scores, each, axis=0)[:each]))
