import numpy as np
import pytest

from talisman.selection import baselines
from talisman.selection.context import slice_context
from talisman.selection.greedy import greedy
from talisman.selection.similarity import Whitening, prototype, repulsion, steer, unit

SURE_AND_TORN = np.array([[[1.0, 0.0, 0.0], [0.5, 0.2, 0.3]]])


@pytest.mark.parametrize(
    ("score", "expected"),
    [(baselines.entropy, [0, 1]), (baselines.margin, [0, 0.8]), (baselines.least_confidence, [0, 0.5])],
)
def test_uncertainty(score, expected):
    assert score(SURE_AND_TORN)[0] == pytest.approx(expected, abs=1e-4)


def test_a_sure_prediction_has_no_gradient():
    gradient = baselines.gradient_embedding(SURE_AND_TORN, np.array([[[5.0], [2.0]]]), np.array([[0.5, 0.5]]))
    assert gradient[0] == pytest.approx([-0.5, 0.2, 0.3])


def test_furthest_first_starts_from_the_labelled_points():
    points = np.array([[1.0], [10.0], [9.0], [5.0]])
    assert greedy([baselines.FurthestFirst(points, np.array([[0.0]]))], 2).indices.tolist() == [1, 3]


def test_kmeans_seeding_draws_in_proportion_to_squared_distance():
    points, rng = np.array([[1.0], [2.0]]), np.random.default_rng(0)
    firsts = [
        greedy([baselines.FurthestFirst(points, np.zeros((1, 1)), rng)], 1).indices[0] for _ in range(2000)
    ]
    assert np.mean(firsts) == pytest.approx(4 / 5, abs=0.03)


def test_whitening_without_shrinkage_leaves_unit_covariance():
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4)) + 7).astype(np.float32)
    whitening = Whitening.fit(vectors, shrinkage=0)
    assert np.cov(((vectors - whitening.mean) @ whitening.matrix).T) == pytest.approx(np.eye(4), abs=0.01)


def test_negatives_lower_the_match_with_their_like():
    query, look_alike = unit(np.array([[1.0, 1.0, 0.0]])), unit(np.array([[0.0, 1.0, 0.2]]))
    centre = prototype(query, query[:0])
    before, after = (
        steer(query, centre, repulsion(look_alike.repeat(count, 0), 0.4, 3)) @ look_alike.T
        for count in (0, 5)
    )
    assert after < before - 0.1


def test_slice_context_penalises_only_the_outside():
    rng = np.random.default_rng(0)
    night, day = (unit(rng.normal(size=(40, 8)) + shift) for shift in (2, -2))
    context = slice_context(night[:30], day[:30])
    assert context(night[30:]).min() > -0.2
    assert context(day[30:]).max() < -4
