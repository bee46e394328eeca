"""The strategies' view of a pool, read from the vector store as they ask for it."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from talisman.embedding.embeddings import Vectors
from talisman.embedding.store import Arrays
from talisman.embedding.windows import matching_extent
from talisman.search.query import Problem
from talisman.selection.strategies import Reduction
from talisman.support.errors import unknown

if TYPE_CHECKING:
    from talisman.mining.matches import Matches


class StoredEvidence:
    """Implements `talisman.selection.strategies.Evidence`."""

    def __init__(
        self, problem: Problem, vectors: Vectors | None, budget: int, eta: float, seed: list[int]
    ) -> None:
        self.size, self.budget, self.eta = problem.pool.num_rows, budget, eta
        self.rng = np.random.default_rng(seed)
        self._problem, self._vectors = problem, vectors

    @property
    def vectors(self) -> Vectors:
        assert self._vectors, "a strategy read more than its `reads` declares"
        return self._vectors

    @cached_property
    def matches(self) -> "Matches":
        from talisman.mining.matches import match_pool  # loads torch, which the baselines do without

        return match_pool(self._problem, self.vectors)

    def similarities(self) -> list[np.ndarray]:
        return self.matches.similarities

    def best_regions(self, turn: int, rows: np.ndarray) -> Arrays:
        """Of each row's best match: its `box` as fractions, its unit `vector`, and the example's `column`."""
        matches = self.matches

        def locate(arrays: Arrays) -> Arrays:
            best = matches.scorer.best_regions(arrays, matches.turns[turn])
            pairs = zip(arrays["boxes"].astype(np.float32), best["cosines"], strict=True)
            if self.vectors.spec.detector:
                return {**best, "box": np.stack([boxes[cosines.argmax()] for boxes, cosines in pairs])}
            return {**best, "box": np.stack([matching_extent(*pair) for pair in pairs])}

        return self.vectors.gather(self._problem.pool.take(rows), [*matches.stored_columns, "boxes"], locate)

    def matched_vectors(self, turn: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.best_regions(turn, rows)["vector"], self.matches.directions[self.matches.turns[turn]]

    def target_columns(self) -> list[int]:
        assert self.vectors.spec.detector
        classes = self.vectors.spec.detector.classes()
        for target in self._problem.targets:
            if target.label not in classes:
                raise unknown("class for this detector", target.label, classes)
        return sorted({classes.index(target.label) for target in self._problem.targets})

    def from_probabilities(self, reduce: Reduction) -> np.ndarray:
        return self._reduce(self._problem.pool, ["probabilities"], reduce)

    def from_features(self, reduce: Reduction, rows: np.ndarray | None) -> np.ndarray:
        images = self._problem.labeled_sample().images if rows is None else self._problem.pool.take(rows)
        return self._reduce(images, ["probabilities", "vectors"], reduce) if len(images) else np.zeros((0, 0))

    def _reduce(self, images: pa.Table, columns: list[str], reduce: Reduction) -> np.ndarray:
        def per_shard(arrays: Arrays) -> Arrays:
            counts = arrays["count"][:, None]
            weights = (np.arange(arrays["probabilities"].shape[1]) < counts) / counts.clip(min=1)
            given = [*(arrays[name] for name in columns), weights]
            return {"result": reduce(*(array.astype(np.float32) for array in given))}

        return self.vectors.gather(images, [*columns, "count"], per_shard)["result"]
