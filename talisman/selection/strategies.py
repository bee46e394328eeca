"""Every strategy, as a function from evidence about the pool to objectives that take turns.

To add one, write such a function here under `@strategy`. The shared test picks it up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from talisman.selection import baselines, smi
from talisman.selection.greedy import Objective, Shortlisted, TakingTurns
from talisman.support.registry import Registry

# What compares pool images with each other works on at most this many, or on twice the budget.
SHORTLIST = 4000

Reduction = Callable[..., np.ndarray]


class Evidence(Protocol):
    """What may be known of the pool without its labels. Rows are the pool's images, in a fixed order."""

    size: int
    budget: int
    eta: float
    rng: np.random.Generator

    def similarities(self) -> list[np.ndarray]:
        """A pool x query matrix for each party that takes turns: each target, or the whole query."""

    def looks(self, turn: int) -> list[np.ndarray]:
        """That party's columns, in groups of examples that look alike."""

    def labeled_vectors(self, turn: int) -> np.ndarray:
        """Unit vectors of the objects of that party's class that are labelled already."""

    def matched_vectors(self, turn: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unit vectors of those rows' best-matching regions, and of that party's examples."""

    def target_columns(self) -> list[int]:
        """Where the target classes stand in the detector's probabilities."""

    def from_probabilities(self, reduce: Reduction) -> np.ndarray:
        """`reduce(probabilities, weights)` over the pool. An image's weights average over its regions."""

    def from_features(self, reduce: Reduction, rows: np.ndarray | None) -> np.ndarray:
        """`reduce(probabilities, features, weights)` over those rows, or with None over labelled images."""


@dataclass(frozen=True)
class Strategy:
    objectives: Callable[[Evidence], list[Objective]]
    reads: Literal["nothing", "similarity", "detector"]


STRATEGIES = Registry[Strategy]("strategy")


def strategy(name: str, reads: Literal["nothing", "similarity", "detector"]) -> Callable[..., None]:
    """Registers the function that it decorates."""
    return lambda function: STRATEGIES.register(name, Strategy(function, reads))


@strategy("flmi", reads="similarity")
def flmi(pool: Evidence) -> list[Objective]:
    """Facility-location mutual information (Kothawade et al., 2022). Each look gets the same share."""
    return _per_look(pool, lambda similarity: smi.FLMI(similarity, pool.eta), share=lambda _: 1)


@strategy("gcmi", reads="similarity")
def gcmi(pool: Evidence) -> list[Objective]:
    """Graph-cut mutual information (Kothawade et al., 2022). A look's share is that of its examples."""
    return _per_look(pool, smi.GCMI, share=len)


@strategy("flvmi", reads="similarity")
def flvmi(pool: Evidence) -> list[Objective]:
    """Facility location over the pool, capped by relevance (PRISM; Kothawade et al., 2022)."""
    return _on_best_matches(
        pool, lambda _, regions, query: smi.FLVMI(regions @ query.T, regions @ regions.T, pool.eta)
    )


@strategy("flcmi", reads="similarity")
def flcmi(pool: Evidence) -> list[Objective]:
    """`flvmi`, conditioned on the labelled objects: what is unlike them gains more (PRISM)."""

    def build(turn: int, regions: np.ndarray, query: np.ndarray) -> Objective:
        covered = (regions @ pool.labeled_vectors(turn).T).max(axis=1, initial=0)
        return smi.FLCMI(regions @ query.T, regions @ regions.T, covered, pool.eta)

    return _on_best_matches(pool, build)


@strategy("logdetmi", reads="similarity")
def logdetmi(pool: Evidence) -> list[Objective]:
    """Log-determinant mutual information (PRISM; Kothawade et al., 2022)."""
    eta = min(pool.eta, 1)  # above 1 the determinant can turn negative
    return _on_best_matches(
        pool,
        lambda _, regions, query: smi.LogDetMI(regions @ query.T, regions @ regions.T, query @ query.T, eta),
    )


@strategy("nearest", reads="similarity")
def nearest(pool: Evidence) -> list[Objective]:
    """Top-k by the best match with any example: the similarity without SMI."""
    return [Objective(similarity.max(axis=1)) for similarity in pool.similarities()]


@strategy("random", reads="nothing")
def random(pool: Evidence) -> list[Objective]:
    """Uniform sampling."""
    return [Objective(pool.rng.random(pool.size))]


@strategy("entropy", reads="detector")
def entropy(pool: Evidence) -> list[Objective]:
    """The mean over proposals of the largest per-class binary entropy (Settles, 2009)."""
    return [Objective(_mean_over_regions(pool, baselines.entropy))]


@strategy("margin", reads="detector")
def margin(pool: Evidence) -> list[Objective]:
    """The smallest mean gap between the two likeliest classes (Settles, 2009)."""
    return [Objective(_mean_over_regions(pool, baselines.margin))]


@strategy("least-confidence", reads="detector")
def least_confidence(pool: Evidence) -> list[Objective]:
    """The smallest mean probability of the likeliest class (Settles, 2009)."""
    return [Objective(_mean_over_regions(pool, baselines.least_confidence))]


@strategy("targeted-entropy", reads="detector")
def targeted_entropy(pool: Evidence) -> list[Objective]:
    """The largest, over target classes, of the mean binary entropy (Kothawade et al., 2022)."""
    columns = pool.target_columns()

    def score(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (
            (baselines.binary_entropy(probabilities[..., columns]) * weights[..., None])
            .sum(axis=1)
            .max(axis=1)
        )

    return [Objective(pool.from_probabilities(score))]


@strategy("class-score", reads="detector")
def class_score(pool: Evidence) -> list[Objective]:
    """The top predicted probability of a target class."""
    columns = pool.target_columns()
    return [
        Objective(
            pool.from_probabilities(lambda probabilities, _: probabilities[..., columns].max(axis=(1, 2)))
        )
    ]


@strategy("coreset", reads="detector")
def coreset(pool: Evidence) -> list[Objective]:
    """Furthest-first from the labelled images, on mean region features (Sener and Savarese, 2018)."""
    rows = _top(pool.rng.random(pool.size), pool, SHORTLIST)
    points, centres = (pool.from_features(_descriptor, each) for each in (rows, None))
    return [Shortlisted(baselines.FurthestFirst(points, centres), rows, pool.size)]


@strategy("badge", reads="detector")
def badge(pool: Evidence) -> list[Objective]:
    """k-means++ seeding on gradient embeddings (Ash et al., 2020)."""
    rows = _top(pool.rng.random(pool.size), pool, SHORTLIST)
    points = pool.from_features(baselines.gradient_embedding, rows)
    return [Shortlisted(baselines.FurthestFirst(points, points[:0], pool.rng), rows, pool.size)]


@strategy("fass", reads="detector")
def fass(pool: Evidence) -> list[Objective]:
    """Keep the most uncertain, then facility location (Wei et al., 2015)."""
    rows = _top(_mean_over_regions(pool, baselines.entropy), pool, 10 * pool.budget)
    points = pool.from_features(_descriptor, rows)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)
    return [Shortlisted(smi.FacilityLocation((points @ points.T).clip(min=0)), rows, pool.size)]


def _top(scores: np.ndarray, pool: Evidence, count: int) -> np.ndarray:
    # The floor leaves room for duplicates, which are passed over later.
    size = max(min(max(count, 500), SHORTLIST), 2 * pool.budget)
    return np.argsort(-scores, kind="stable")[:size]


def _per_look(
    pool: Evidence, build: Callable[[np.ndarray], Objective], share: Callable[[np.ndarray], float]
) -> list[Objective]:
    objectives = []
    for turn, similarity in enumerate(pool.similarities()):
        looks = pool.looks(turn)
        several = len(looks) > 1 and TakingTurns(
            [build(similarity[:, look]) for look in looks], list(map(share, looks))
        )
        objectives.append(several or build(similarity))
    return objectives


def _on_best_matches(
    pool: Evidence, build: Callable[[int, np.ndarray, np.ndarray], Objective]
) -> list[Objective]:
    """Each shortlisted image stands for its best-matching region, which makes the cosines a true kernel."""
    objectives: list[Objective] = []
    for turn, similarity in enumerate(pool.similarities()):
        rows = _top(similarity.max(axis=1), pool, 5 * pool.budget)
        objectives.append(Shortlisted(build(turn, *pool.matched_vectors(turn, rows)), rows, pool.size))
    return objectives


def _mean_over_regions(pool: Evidence, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return pool.from_probabilities(
        lambda probabilities, weights: (score(probabilities) * weights).sum(axis=1)
    )


def _descriptor(_probabilities: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (weights[:, None] @ features)[:, 0]
