"""What the query, the labelled images and the rejected picks say about each target."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talisman.accel.hardware import Hardware
from talisman.data.tables import Dataset, among, distinct
from talisman.data.targets import Target
from talisman.embedding.embeddings import Vectors
from talisman.search.query import Problem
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
        known = [self._labeled.images, problem.query.images]
        vectors.ensure(pa.concat_tables([problem.pool, *known]))
        lowest_ids = pc.bottom_k_unstable(problem.pool["image_id"], _BACKGROUND_IMAGES)
        sample = distinct(problem.pool.take(lowest_ids), *known)[:_BACKGROUND_IMAGES]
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
            self._look_alikes(without.images, centre)[:_HARD_NEGATIVES],
            self._look_alikes(problem.rejected, centre)[:_HARD_NEGATIVES],
        ]
        return query, probes(query, centre, negatives)

    def context(self, target: Target) -> SceneContext:
        query = self._given
        examples = query.only(target.objects(query)["image_id"].to_pylist()[:_MOST_EXAMPLES])
        inside = self._labeled.only(target.slice_ids(self._labeled))
        outside = self._labeled.only(target.outside_ids(self._labeled))
        if len(outside):
            return slice_context(
                self._scenes(distinct(inside.images, examples.images)), self._scenes(outside.images)
            )
        return likeness_context(self._scenes(examples.images))

    def _describe(self, dataset: Dataset, boxes: pa.Table) -> np.ndarray:
        if not boxes.num_rows:
            return np.zeros((0, len(self.regions.mean)), np.float32)
        return self.regions(self._vectors.of_boxes(dataset.with_boxes(boxes[:_MOST_EXAMPLES])))

    def _look_alikes(self, images: pa.Table, centre: np.ndarray) -> np.ndarray:
        """Each image's region most like the target, the most alike first."""
        if not images.num_rows:
            return centre[None][:0]
        scorer = RegionScorer(centre[None], self.regions, self._hardware)
        best = self._vectors.gather(
            images, FROZEN_COLUMNS, lambda arrays: scorer.best_regions(arrays, slice(1))
        )
        return best["vector"][np.argsort(-best["vector"] @ centre, kind="stable")]

    def _scenes(self, images: pa.Table) -> np.ndarray:
        return self.scenes(self._vectors.gather(images, ["scene"])["scene"])
