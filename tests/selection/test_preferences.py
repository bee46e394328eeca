"""What each strategy should prefer, on evidence made by hand. `random` fails every case."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from talisman.selection.greedy import greedy
from talisman.selection.similarity import unit
from talisman.selection.strategies import STRATEGIES

FILLERS = 40  # dull images in each pool, so that luck is no way to pass
X, Y, Z, DULL = np.eye(4)
# Probabilities of a car, a bus (the target) and the background.
SURE_CAR, SURE_BUS, TORN, NOTHING = (0.98, 0.01, 0.01), (0.01, 0.98, 0.01), (0.5, 0.4, 0.1), (0, 0, 1)


@dataclass
class HandMade:
    """An `Evidence` in which an image is one region."""

    vectors: np.ndarray
    probabilities: np.ndarray
    budget: int
    rng: np.random.Generator
    examples: np.ndarray = field(default_factory=lambda: np.array([X, Y]))
    labelled: np.ndarray = field(default_factory=lambda: np.array([DULL, X]))
    eta: float = 1.0

    def __post_init__(self):
        self.size = len(self.vectors)

    def similarities(self):
        return [unit(self.vectors) @ self.examples.T]

    def looks(self, turn):
        return [np.arange(len(self.examples))]

    def labeled_vectors(self, turn):
        return self.labelled

    def matched_vectors(self, turn, rows):
        return unit(self.vectors[rows]), self.examples

    def target_columns(self):
        return [1]

    def from_probabilities(self, reduce):
        return reduce(self.probabilities[:, None], np.ones((self.size, 1)))

    def from_features(self, reduce, rows):
        vectors = self.labelled if rows is None else self.vectors[rows]
        probabilities = np.tile(NOTHING, (len(vectors), 1)) if rows is None else self.probabilities[rows]
        return reduce(probabilities[:, None], vectors[:, None], np.ones((len(vectors), 1)))


@dataclass
class Case:
    """`images` are (name, vector, probabilities), and `wanted` the names of the picks, in order."""

    wanted: list[str]
    images: list[tuple]
    fillers: int = FILLERS

    def picks(self, strategy, seed):
        rng, images = np.random.default_rng(seed), self.images + [("dull", DULL, NOTHING)] * self.fillers
        names, vectors, probabilities = zip(
            *(images[row] for row in rng.permutation(len(images))), strict=True
        )
        evidence = HandMade(np.array(vectors), np.array(probabilities, float), len(self.wanted), rng)
        return [
            names[row] for row in greedy(STRATEGIES[strategy].objectives(evidence), evidence.budget).indices
        ]


def alike(*images):
    return [(name, vector, NOTHING) for name, vector in images]


def predicted(*images):
    return [(name, DULL, probabilities) for name, probabilities in images]


# The examples are X and Y.
TWINS_AND_ANOTHER = alike(("like X", X), ("like X", X), ("a bit like Y", Y + 0.6 * Z))
ONE_OR_BOTH = alike(("like X", X), ("like both", X + Y))
DOUBTS = predicted(
    ("even odds of a car", (0.5, 0.25, 0.25)),
    ("two-way tie", (0.43, 0.14, 0.43)),
    ("no idea", (0.3, 0.37, 0.33)),
    ("maybe a bus", (0, 0.42, 0.58)),
    ("surely a bus", SURE_BUS),
    ("surely a car", SURE_CAR),
)
CASES = {
    "nearest": Case(["like X", "like both"], ONE_OR_BOTH),
    "gcmi": Case(["like both", "like X"], ONE_OR_BOTH),
    "flmi": Case(["like X", "a bit like Y"], TWINS_AND_ANOTHER),
    "logdetmi": Case(["like X", "a bit like Y"], TWINS_AND_ANOTHER),
    "flvmi": Case(["many like Y", "like X"], alike(("like X", X), *[("many like Y", Y + Z)] * 3)),
    "flcmi": Case(["like Y"], alike(("like Y", Y), *[("like a labelled X", X)] * 3)),
    "entropy": Case(["even odds of a car"], DOUBTS),
    "margin": Case(["two-way tie"], DOUBTS),
    "least-confidence": Case(["no idea"], DOUBTS),
    "targeted-entropy": Case(["maybe a bus"], DOUBTS),
    "class-score": Case(["surely a bus"], DOUBTS),
    "coreset": Case(["far", "new"], alike(("labelled already", X), ("new", Z), *[("far", 3 * Y)] * 2)),
    "badge": Case(["large gradient"], [("large gradient", X, TORN), ("sure", 9 * Y, (1, 0, 0))]),
    "badge, next": Case(
        ["twin", "another"], [*[("twin", 99 * X, TORN)] * 40, ("another", Y, TORN)], fillers=0
    ),
    # It keeps the 500 most doubtful, and takes one of each kind among those.
    "fass": Case(
        ["doubtful and common", "doubtful and rare"],
        [*[("doubtful and common", X, (0.5, 0, 0.5))] * 480, *[("doubtful and rare", Y, (0.4, 0, 0.6))] * 20],
        fillers=600,
    ),
}
SEEDS = range(5)


@pytest.mark.parametrize("name", CASES)
def test_a_strategy_prefers_what_it_is_for_and_random_does_not(name):
    case, strategy = CASES[name], name.partition(",")[0]
    assert [case.picks(strategy, seed) for seed in SEEDS] == [case.wanted] * len(SEEDS)
    assert sum(case.picks("random", seed) == case.wanted for seed in SEEDS) <= 1


def test_random_prefers_nothing():
    case = Case(["any"], DOUBTS, fillers=0)
    _, counts = np.unique([case.picks("random", seed) for seed in range(600)], return_counts=True)
    assert len(counts) == 6 and (abs(counts - 100) < 30).all()


def test_every_strategy_has_a_case():
    assert set(STRATEGIES) <= {*CASES, "random"}
