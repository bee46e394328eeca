"""What the query, the labelled images and the rejected picks say about each target."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from talisman.datasets.tables import Dataset, among
from talisman.datasets.targets import Target
from talisman.embedding.vectors import Vectors
from talisman.hardware import Hardware
from talisman.mining.problem import Problem, paths_of
from talisman.selection.context import SceneContext, likeness_context, slice_context
from talisman.selection.similarity import RegionScorer, Whitening, probes, prototype

_BACKGROUND_IMAGES = 400
_HARD_NEGATIVES = 30
_MOST_COLUMNS = 32  # per target; further examples count through the prototype
_MOST_EXAMPLES = 300
FROZEN_COLUMNS = ["vectors", "scales"]


class Knowledge:
    def __init__(self, problem: Problem, vectors: Vectors, hardware: Hardware) -> None:
        self._problem, self._vectors, self._hardware = problem, vectors, hardware
        self._labeled = problem.labeled_sample()
        # Confirmed hits soon outnumber these, and would let pedestrians at night drift into any pedestrian.
        self._given = problem.query.without(problem.confirmed)
        everything = {**paths_of(problem.pool), **self._labeled.paths, **problem.query.paths}
        vectors.ensure(everything)
        sample = {image_id: everything[image_id] for image_id in sorted(everything)[:_BACKGROUND_IMAGES]}
        background = vectors.gather(sample, [*FROZEN_COLUMNS, "scene"])
        regions = background["vectors"] * background["scales"].astype(np.float32)
        self.regions = Whitening.fit(regions.reshape(-1, regions.shape[-1]), shrinkage=0.5)
        self.scenes = Whitening.fit(background["scene"].astype(np.float32), shrinkage=1.0)

    def directions(self, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The target's examples as they are, and as steered."""
        problem, given = self._problem, self._given
        query = self._describe(problem.query, target.objects(problem.query)[:_MOST_COLUMNS])
        others = problem.labeled.without(given.image_ids)
        labeled = self._describe(others, Target(target.label).objects(others).sort_by("image_id"))
        centre = prototype(self._describe(given, target.objects(given)), labeled)
        boxes = self._labeled.boxes
        without = self._labeled.without(
            boxes["image_id"].filter(among(boxes["label"], [target.label])).to_pylist()
        )
        negatives = [
            self._look_alikes(without.paths, centre)[:_HARD_NEGATIVES],
            self._look_alikes(paths_of(problem.rejected), centre)[:_HARD_NEGATIVES],
        ]
        return query, probes(query, centre, negatives)

    def context(self, target: Target) -> SceneContext:
        query = self._given
        examples = query.only(target.objects(query)["image_id"].to_pylist()[:_MOST_EXAMPLES])
        inside = self._labeled.only(target.slice_ids(self._labeled))
        outside = self._labeled.only(target.outside_ids(self._labeled))
        if len(outside):
            return slice_context(
                self._scenes({**inside.paths, **examples.paths}), self._scenes(outside.paths)
            )
        return likeness_context(self._scenes(examples.paths))

    def _describe(self, dataset: Dataset, boxes: pa.Table) -> np.ndarray:
        if not boxes.num_rows:
            return np.zeros((0, len(self.regions.mean)), np.float32)
        return self.regions(self._vectors.of_boxes(dataset.with_boxes(boxes[:_MOST_EXAMPLES])))

    def _look_alikes(self, paths: Mapping[str, str], centre: np.ndarray) -> np.ndarray:
        """Each image's region most like the target, the most alike first."""
        if not paths:
            return centre[None][:0]
        scorer = RegionScorer(centre[None], self.regions, self._hardware)
        best = self._vectors.gather(
            paths, FROZEN_COLUMNS, lambda arrays: scorer.best_regions(arrays, slice(1))
        )
        return best["vector"][np.argsort(-best["vector"] @ centre, kind="stable")]

    def _scenes(self, paths: Mapping[str, str]) -> np.ndarray:
        return self.scenes(self._vectors.gather(paths, ["scene"])["scene"])
