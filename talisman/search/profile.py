"""What the examples, the words and the labelled images say that one target looks like."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import Dataset, among, distinct
from talisman.data.targets import Target
from talisman.search.crops import describe_crops, is_crop, trust_in_words
from talisman.search.estimates import Estimates
from talisman.search.phrases import Phrase, default_phrase, phrase_of
from talisman.search.query import MOST_EXAMPLES, Query
from talisman.search.space import Space
from talisman.selection.context import Context, likeness_context, slice_context
from talisman.selection.evidence_weights import looks_of, scene_weight, words_weight
from talisman.selection.similarity import RegionScorer, prototype, repulsion, unit

_MOST_COLUMNS = 16  # further examples count through their prototype
_HARD_NEGATIVES = 30
_LIKENESS_WEIGHT = 0.5
_WORDS_WITHOUT_BOXES = 1.7  # their weight, when no box says what the object looks like in a scene


@dataclass(frozen=True)
class Profile:
    """For c columns, which are examples, in k looks. Words alone give no column, and one look of zeros."""

    examples: list[dict[str, Any]]  # per column
    own: np.ndarray  # (c, d) unit vectors
    look_of: np.ndarray  # (c,)
    prototypes: np.ndarray  # (k, d) unit vectors
    masses: np.ndarray  # (k,): how many accepted picks would weigh as much as the look's examples
    labeled: np.ndarray  # (m, d): the objects of the class that are labelled
    away: np.ndarray  # (d,): from look-alikes in labelled images without the class
    context: Context | None
    phrase: Phrase | None
    words_weight: float
    has_boxes: bool

    def bonus(self, context: np.ndarray, views: np.ndarray) -> np.ndarray:
        """(n,): what whole images add to their best region's match, in standard deviations of that."""
        scene = self.context(context) if self.context else np.zeros(len(context), np.float32)
        return scene + self.words_weight * self.phrase.score(views) if self.phrase else scene

    def estimated_bonus(self, estimates: Estimates) -> np.ndarray:
        """`bonus` for each image of the pool, from its index."""
        scenes, words = estimates.products(
            self.context.direction if self.context else None,
            self.phrase.vector if self.phrase and self.words_weight else None,
        )
        scene = self.context.bonus_for(scenes) if self.context else scenes
        return scene + self.words_weight * (words - self.phrase.offset) if self.phrase else scene


def build_profile(space: Space, query: Query, target: Target) -> Profile:
    given = query.given()
    given = given.with_boxes(target.objects(given)[:MOST_EXAMPLES])
    boxed = given.only(given.boxes["image_id"].filter(~is_crop(given)))
    vectors, labeled = _describe(space, given), _describe(space, query.labeled_objects(target))
    looks = looks_of(vectors) if len(boxed) else np.zeros(len(vectors), int)
    groups = [vectors[looks == look] for look in range(looks.max(initial=0) + 1)]
    sums = np.stack([group.sum(axis=0) for group in groups])
    nearest = (labeled @ unit(sums).T).argmax(axis=1)
    prototypes = np.stack([prototype(group, labeled[nearest == look]) for look, group in enumerate(groups)])

    # Each look gets its turn at the columns, the given examples before the confirmed hits.
    examples, own = (
        query.examples_of(target)[:MOST_EXAMPLES],
        query.examples.with_boxes(target.objects(query.examples)[:MOST_EXAMPLES]),
    )
    is_hit = among(own.boxes["image_id"], query.confirmed).to_numpy()
    hits = np.flatnonzero(is_hit)[: max(0, _MOST_COLUMNS - len(vectors))]
    place_in_look = [(looks[:place] == look).sum() for place, look in enumerate(looks)]
    shown = np.sort(np.argsort(place_in_look, kind="stable")[: max(_MOST_COLUMNS, len(groups))])
    hit_vectors = _describe(space, own.with_boxes(own.boxes.take(hits)))
    columns = np.concatenate([np.flatnonzero(~is_hit)[shown], hits])

    phrase, weight = _words(space, query, target, given, boxed.images)
    return Profile(
        [examples[column] for column in columns],
        np.vstack([vectors[shown], hit_vectors]),
        np.concatenate([looks[shown], (hit_vectors @ prototypes.T).argmax(axis=1)]),
        prototypes,
        np.linalg.norm(sums, axis=1) if len(boxed) else np.full(1, 2.0),
        labeled,
        repulsion(_hard_negatives(space, query, target, unit(prototypes.sum(axis=0))), most=0.4, half_at=3),
        _context(space, query, target, boxed.images),
        phrase,
        weight,
        bool(len(boxed)),
    )


def _describe(space: Space, examples: Dataset) -> np.ndarray:
    """(n, d) unit vectors of its boxes."""
    vectors, crops = (
        np.zeros((examples.boxes.num_rows, len(space.whiten.mean)), np.float32),
        is_crop(examples),
    )
    if crops.any():
        vectors[crops] = describe_crops(space, examples.with_boxes(examples.boxes.filter(crops)))
    if not crops.all():
        vectors[~crops] = space.whiten(
            space.embeddings.of_boxes(examples.with_boxes(examples.boxes.filter(~crops)))
        )
    return vectors


def _words(
    space: Space, query: Query, target: Target, given: Dataset, boxed: pa.Table
) -> tuple[Phrase | None, float]:
    """The target's words, and the weight that they earn on its examples."""
    if not space.words:
        return None, 0
    views, typed = (
        space.views_of(boxed) if len(boxed) else space.sample_views[:0],
        list(query.texts.get(str(target), ())),
    )
    phrase = phrase_of(space, typed) if typed else default_phrase(space, target, views)
    if len(boxed):
        return phrase, words_weight(phrase.score(views), bool(typed))
    trust = trust_in_words(space, given, phrase) if given.boxes.num_rows else 1
    return phrase, _WORDS_WITHOUT_BOXES * max(trust, 0.5 * bool(typed))


def _context(space: Space, query: Query, target: Target, boxed: pa.Table) -> Context | None:
    def context_of(images: pa.Table) -> np.ndarray:
        return space.context_of(space.embeddings.read(images, ["scene"]).scene, space.views_of(images))

    sample = query.labeled_sample()
    inside = distinct(sample.only(target.slice_ids(sample)).images, boxed)
    if len(outside := sample.only(target.outside_ids(sample)).images) and len(inside):
        return slice_context(context_of(inside), context_of(outside))
    if not len(boxed):
        return None
    examples = context_of(boxed)
    weight = scene_weight(examples, space.sample_context) if space.words else _LIKENESS_WEIGHT
    return likeness_context(examples, space.sample_context, weight)


def _hard_negatives(space: Space, query: Query, target: Target, direction: np.ndarray) -> np.ndarray:
    """The regions most like the target, at most one from each labelled image that lacks its class."""
    sample = query.labeled_sample()
    images = sample.without(
        sample.boxes["image_id"].filter(among(sample.boxes["label"], [target.label]))
    ).images
    if not (images.num_rows and direction.any()):
        return direction[None][:0]
    scorer = RegionScorer(direction[None], space.whiten, space.embeddings.spec.hardware)
    best = space.embeddings.gather(
        images, ["vectors", "scales"], lambda each: scorer.best_regions(each.vectors, each.scales)
    )[1]
    return best[np.argsort(-best @ direction, kind="stable")[:_HARD_NEGATIVES]]
