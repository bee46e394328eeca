"""How the images of a large pool would score in a space, as told by the indexes of its stores."""

import numpy as np

from talisman.embedding.embeddings import Embeddings
from talisman.search.candidates import Candidates
from talisman.search.space import Space


class Estimates:
    """Making it brings the indexes up to date. It `covers` the rows of the pool that are embedded by then.

    Its answers have a row for each row of the pool, and are zero for any other.
    """

    def __init__(self, space: Space, pool: Candidates) -> None:
        from talisman.embedding.search_index import SearchIndex, View  # a small pool does without faiss

        def index(embeddings: Embeddings, **views: View) -> SearchIndex:
            return SearchIndex(embeddings.store, embeddings.index, image_ids, views)

        self.covers = np.ones(len(pool.images), bool)
        for embeddings in filter(None, [space.embeddings, space.words]):
            is_stored = embeddings.stored(pool.images)
            if embeddings.ensure(pool.where(~is_stored).table()):  # their shard was lost or damaged
                is_stored = embeddings.stored(pool.images)
            self.covers &= is_stored
        image_ids = pool.images["image_id"].filter(self.covers)
        self._width, self._view_width = space.width, space.sample_views.shape[1]
        sample = space.embeddings.read(space.sample, ["vectors", "scales", "scene"])
        self._regions = index(
            space.embeddings,
            vectors=View(space.whiten, sample.dequantize()),
            scene=View(space.whiten_scenes, sample.scene.astype(np.float32)),
        )
        self._views = None
        if space.words and space.whiten_views:
            self._views = index(space.words, scene=View(space.whiten_views, space.sample_views))

    def best_cosines(self, directions: np.ndarray, wanted: Candidates) -> np.ndarray:
        """(rows, k): as `Space.cosines`, up to a constant for each of the (k, d) directions."""
        return self._by_row(self._regions.best_cosines("vectors", directions, wanted.marks[self.covers]))

    def products(self, context: np.ndarray | None, view: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's context times a (d + e,) direction, and its view times an (e,) one. None gives zeros."""
        of_context, of_view = np.zeros((2, np.count_nonzero(self.covers)), np.float32)
        if context is not None:
            own = context[None, : self._width]
            of_context += self._regions.products("scene", own, own[:0])[:, 0]
        none = np.zeros((0, self._view_width), np.float32)
        whitened = none if context is None else context[None, self._width :]
        plain = none if view is None else view[None]
        if self._views and len(whitened) + len(plain):
            products = self._views.products("scene", whitened, plain)
            of_context += products[:, : len(whitened)].sum(axis=1)
            of_view += products[:, len(whitened) :].sum(axis=1)
        return self._by_row(of_context), self._by_row(of_view)

    def best(self, scores: np.ndarray, wanted: Candidates, count: int) -> np.ndarray:
        """The `count` wanted rows with the highest of the (rows,) scores, in no order."""
        rows = np.flatnonzero(wanted.marks & self.covers)
        return rows if len(rows) <= count else rows[np.argpartition(-scores[rows], count)[:count]]

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        if len(values) == len(self.covers):
            return values
        spread = np.zeros((len(self.covers), *values.shape[1:]), np.float32)
        spread[self.covers] = values
        return spread
