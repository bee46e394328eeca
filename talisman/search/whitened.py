"""The default matcher: whitened cosines, steered by labels and rejections, plus the scene's context."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import Dataset, among, distinct
from talisman.data.targets import Target
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.regions import Regions
from talisman.search.cosine import locate_matches
from talisman.search.matching import Matches
from talisman.search.query import MOST_EXAMPLES, Query
from talisman.selection.context import SceneContext, likeness_context, slice_context
from talisman.selection.similarity import RegionScorer, Whitening, prototype, steer

_BACKGROUND_IMAGES = 400
_HARD_NEGATIVES = 30
_MOST_COLUMNS = 32  # per target; further examples count through the prototype
_VECTORS = ["vectors", "scales"]


class WhitenedMatcher:
    """The whitening is fitted once, on a sample of `images`."""

    def __init__(self, embeddings: Embeddings, images: pa.Table) -> None:
        self._embeddings = embeddings
        lowest_ids = pc.bottom_k_unstable(
            images["image_id"], 2 * _BACKGROUND_IMAGES
        )  # some may be there twice
        background = embeddings.read(
            distinct(images.take(lowest_ids))[:_BACKGROUND_IMAGES], [*_VECTORS, "scene"]
        )
        self._whiten = Whitening.fit(np.concatenate(background.dequantize()), shrinkage=0.5)
        self._whiten_scenes = Whitening.fit(background.scene.astype(np.float32), shrinkage=1.0)

    def match(self, query: Query, pool: pa.Table) -> list[Matches]:
        own, steered = zip(*(self._directions(query, target) for target in query.targets), strict=True)
        contexts = [self._context(query, target) for target in query.targets]
        scene_directions = np.stack([context.direction for context in contexts], axis=1).astype(np.float32)
        scorer, best_alone = self._scorer(np.vstack([*steered, *own])), []

        def score(regions: Regions) -> list[np.ndarray]:
            cosines, alone = np.hsplit(scorer.best_cosines(regions.vectors, regions.scales), 2)
            best_alone.append(alone.max(axis=0))
            return [cosines, self._whiten_scenes(regions.scene) @ scene_directions]

        all_cosines, scenes = self._embeddings.score(pool, [*_VECTORS, "scene"], score)
        matches, start = [], 0
        for target, directions, context, projected in zip(
            query.targets, steered, contexts, scenes.T, strict=True
        ):
            columns = slice(start, start := start + len(directions))
            cosines = all_cosines[:, columns]
            resemblance = cosines.max(axis=1)
            cosines += (cosines.mean(axis=1).std() * context.bonus(projected))[:, None].astype(np.float32)
            examples, best = query.examples_of(target)[: len(directions)], np.max(best_alone, axis=0)[columns]
            locate = partial(locate_matches, self._embeddings, self._scorer(directions), _VECTORS)
            matches.append(Matches(examples, cosines, resemblance, best, directions, locate))
        return matches

    def _directions(self, query: Query, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The target's examples as they are, and as steered: (examples, d) each."""
        given, sample, others = query.given(), query.labeled_sample(), query.labeled_objects(target)
        examples = self._describe(query.examples, target.objects(query.examples)[:_MOST_COLUMNS])
        centre = prototype(self._describe(given, target.objects(given)), self._describe(others, others.boxes))
        without = sample.without(
            sample.boxes["image_id"].filter(among(sample.boxes["label"], [target.label]))
        )
        negatives = [self._hard_negatives(images, centre) for images in (without.images, query.rejected)]
        return examples, steer(examples, centre, negatives)

    def _context(self, query: Query, target: Target) -> SceneContext:
        given, sample = query.given(), query.labeled_sample()
        examples = given.only(target.objects(given)["image_id"][:MOST_EXAMPLES]).images
        inside, outside = (sample.only(ids(sample)).images for ids in (target.slice_ids, target.outside_ids))
        if len(outside):
            return slice_context(self._scenes(distinct(inside, examples)), self._scenes(outside))
        return likeness_context(self._scenes(examples))

    def _describe(self, dataset: Dataset, boxes: pa.Table) -> np.ndarray:
        if not boxes.num_rows:
            return np.zeros((0, len(self._whiten.mean)), np.float32)
        return self._whiten(self._embeddings.of_boxes(dataset.with_boxes(boxes[:MOST_EXAMPLES])))

    def _hard_negatives(self, images: pa.Table, centre: np.ndarray) -> np.ndarray:
        """The regions most like the target, at most one from each of those images that lack it."""
        if not images.num_rows:
            return centre[None][:0]
        scorer = self._scorer(centre[None])
        vectors = self._embeddings.gather(
            images, _VECTORS, lambda each: scorer.best_regions(each.vectors, each.scales)
        )[1]
        return vectors[np.argsort(-vectors @ centre, kind="stable")[:_HARD_NEGATIVES]]

    def _scorer(self, directions: np.ndarray) -> RegionScorer:
        return RegionScorer(directions, self._whiten, self._embeddings.spec.hardware)

    def _scenes(self, images: pa.Table) -> np.ndarray:
        return self._whiten_scenes(self._embeddings.read(images, ["scene"]).scene)
