"""Narrowing a pool that is too large to hold in memory to the images worth matching exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from talisman.embedding.segments import LostSegmentError
from talisman.embedding.store import DamagedShardError
from talisman.search.candidates import Candidates
from talisman.search.estimates import Estimates
from talisman.search.space import Space
from talisman.support.errors import TalismanError
from talisman.support.recent import Recent

MOST_NEWCOMERS = 500  # images that a shortlist or the index has not seen are matched exactly, up to this many

Score = Callable[[Estimates], np.ndarray]  # to (rows of the pool, parties that share the shortlist)


class _Shortlist(NamedTuple):
    """Marks on the rows of the pool."""

    chosen: np.ndarray
    considered: np.ndarray


class Shortlists:
    """Those of the latest questions of one pool. The first one opens its index, and builds what that lacks."""

    def __init__(self, space: Space) -> None:
        self._space, self._kept = space, Recent[_Shortlist](8)
        self._estimates: Estimates | None = None

    def of(self, key: str, pool: Candidates, count: int, score: Score) -> pa.Table:
        """About `count` images. Those chosen under this key before serve, while half of them are in `pool`."""
        kept = self._kept.get(key)
        if (
            not kept
            or len(pool.where(kept.chosen)) <= count / 2
            or len(pool.where(~kept.considered)) > MOST_NEWCOMERS
        ):
            kept = self._kept[key] = self._choose(pool, count, score)
        return pool.where(kept.chosen | ~kept.considered).table()

    def _choose(self, pool: Candidates, count: int, score: Score) -> _Shortlist:
        estimates, scores = self._scored(pool, score)
        chosen = np.zeros(len(scores), bool)
        for party in scores.T:
            chosen[estimates.best(party, pool.where(~chosen), -(-count // scores.shape[1]))] = True
        return _Shortlist(chosen, pool.marks & estimates.covers)

    def _scored(self, pool: Candidates, score: Score) -> tuple[Estimates, np.ndarray]:
        if self._estimates and len(pool.where(~self._estimates.covers)) > MOST_NEWCOMERS:
            self._estimates = None
        for _attempt in range(len(self._space.embeddings.index.shards) + 2):
            try:
                self._estimates = self._estimates or Estimates(self._space, pool)
                return self._estimates, score(self._estimates)
            except (LostSegmentError, DamagedShardError):  # opening it again mends either
                self._estimates = None
        store = self._space.embeddings.store
        raise TalismanError(
            f"{store.location} or {store.index_folder} keeps losing files. Check their disks."
        )
