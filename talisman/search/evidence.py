"""The strategies' view of a pool, read from the store as they ask for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from talisman.detection.predictions.probabilities import class_probabilities
from talisman.detection.predictions.table import Predictions
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.regions import Regions
from talisman.search.matching import Matcher, Matches
from talisman.search.misses import classes_of, prefer_misses
from talisman.search.query import Query
from talisman.selection.strategies import Reduction
from talisman.support.errors import unknown


@dataclass
class StoredEvidence:
    """Implements `talisman.selection.strategies.Evidence`. What no strategy reads is never loaded."""

    query: Query
    pool: pa.Table
    embeddings: Callable[[], Embeddings]
    matcher: Callable[[], Matcher]
    budget: int
    eta: float
    rng: np.random.Generator
    predict: Callable[[pa.Table], Predictions] | None = None  # given, the model's misses are preferred

    def __post_init__(self) -> None:
        self.size = self.pool.num_rows

    @cached_property
    def matches(self) -> list[Matches]:
        return self.matcher().match(self.query, self.pool)

    def similarities(self) -> list[np.ndarray]:
        if self.predict:
            return prefer_misses(self.matches, self.pool, self.predict, self.budget)
        return [each.similarity for each in self.matches]

    def looks(self, turn: int) -> list[np.ndarray]:
        return list(self.matches[turn].looks)

    def labeled_vectors(self, turn: int) -> np.ndarray:
        matches = self.matches[turn]
        return matches.labeled() if matches.labeled else matches.directions[:0]

    def matched_vectors(self, turn: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.matches[turn].locate(rows).vectors, self.matches[turn].directions

    def target_columns(self) -> list[int]:
        if isinstance(model := self.query.model, Predictions):
            classes = model.classes
        else:
            classes = detector.classes() if (detector := self.embeddings().spec.detector) else []
        for target in self.query.targets:
            if not classes_of(target, classes):
                raise unknown("class for this detector", target.label, classes)
        return sorted(
            {classes.index(name) for each in self.query.targets for name in classes_of(each, classes)}
        )

    def from_probabilities(self, reduce: Reduction) -> np.ndarray:
        if isinstance(model := self.query.model, Predictions):
            return np.concatenate([reduce(*part) for part in class_probabilities(model, self.pool)])
        return self._reduce(self.pool, ["probabilities"], reduce)

    def from_features(self, reduce: Reduction, rows: np.ndarray | None) -> np.ndarray:
        images = self.query.labeled_sample().images if rows is None else self.pool.take(rows)
        return self._reduce(images, ["probabilities", "vectors"], reduce) if len(images) else np.zeros((0, 0))

    def _reduce(self, images: pa.Table, columns: list[str], reduce: Reduction) -> np.ndarray:
        def per_shard(regions: Regions) -> list[np.ndarray]:
            counts = regions.count[:, None]
            weights = (np.arange(regions.probabilities.shape[1]) < counts) / counts.clip(min=1)
            given = [*(regions.columns()[name] for name in columns), weights]
            return [reduce(*(array.astype(np.float32) for array in given))]

        return self.embeddings().gather(images, [*columns, "count"], per_shard)[0]
