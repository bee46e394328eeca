import subprocess
import sys

import numpy as np
import pytest
import submodlib

from talisman import maximize
from talisman.selection.greedy import Objective, greedy
from talisman.selection.similarity import unit
from talisman.selection.smi import FLVMI, LogDetMI

FORMULAS = {
    "flmi": lambda chosen: chosen.max(axis=0).sum() + chosen.max(axis=1).sum(),
    "gcmi": lambda chosen: 2 * chosen.sum(),
}


def brute_force(similarity, budget, formula):
    picks, gains, value = [], [], 0
    for _ in range(min(budget, len(similarity))):
        values = [
            -np.inf if row in picks else formula(similarity[[*picks, row]]) for row in range(len(similarity))
        ]
        picks.append(int(np.argmax(values)))
        gains.append(max(values) - value)
        value = max(values)
    return picks, gains


@pytest.mark.parametrize("function", FORMULAS)
@pytest.mark.parametrize("seed", range(30))
def test_maximize_equals_brute_force_greedy(function, seed):
    rng = np.random.default_rng(seed)
    # Eighths are exact in binary, so ties are frequent and real. A third of the cases are all negative.
    similarity = rng.integers(-8, 9, (rng.integers(1, 25), rng.integers(1, 6))) / 8 - 2 * (seed % 3 == 0)
    budget = int(rng.integers(0, 30))
    picks, gains = brute_force(similarity, budget, FORMULAS[function])
    result = maximize(similarity, budget, function)
    assert result.indices.tolist() == picks
    assert result.gains.tolist() == gains


def test_flmi_covers_the_second_query_where_gcmi_repeats_the_first():
    similarity = [[0.9, 0.0], [0.8, 0.0], [0.0, 0.5]]
    assert maximize(similarity, 2, "flmi").indices.tolist() == [0, 2]
    assert maximize(similarity, 2, "gcmi").indices.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["flmi", "gcmi", "flvmi", "logdetmi"])
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_submodlib(name, seed):
    rng = np.random.default_rng(seed)
    pool, query = unit(rng.random((60, 12)) ** 4), unit(rng.random((4, 12)) ** 4)
    similarity, kernel, query_kernel = pool @ query.T, pool @ pool.T, query @ query.T
    sizes = {"n": 60, "num_queries": 4, "query_sijs": similarity}
    ours, theirs = {
        "flmi": lambda: (
            maximize(similarity, 6),
            submodlib.FacilityLocationVariantMutualInformationFunction(**sizes),
        ),
        "gcmi": lambda: (
            maximize(similarity, 6, "gcmi"),
            submodlib.GraphCutMutualInformationFunction(**sizes),
        ),
        "flvmi": lambda: (
            greedy([FLVMI(similarity, kernel)], 6),
            submodlib.FacilityLocationMutualInformationFunction(**sizes, data_sijs=kernel),
        ),
        "logdetmi": lambda: (
            greedy([LogDetMI(similarity, kernel, query_kernel)], 6),
            submodlib.LogDeterminantMutualInformationFunction(
                **sizes, lambdaVal=1, data_sijs=kernel, query_query_sijs=query_kernel
            ),
        ),
    }[name]()
    indices, gains = zip(*theirs.maximize(6, "NaiveGreedy", show_progress=False), strict=True)
    assert ours.indices.tolist() == list(indices)
    # submodlib leaves out GCMI's factor of 2.
    assert ours.gains / (2 if name == "gcmi" else 1) == pytest.approx(gains, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[np.nan]], 1), "NaN"),
        (([1, 2], 1), "pool x query"),
        (([[1]], -1), "negative"),
        (([[1]], 1, "fl"), "flmi"),
    ],
)
def test_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        maximize(*arguments)


def test_an_empty_pool_gives_no_picks():
    assert maximize(np.zeros((0, 3)), 5).indices.tolist() == []


def test_maximize_imports_no_torch():
    program = "import sys, talisman; talisman.maximize([[1.0]], 1); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_objectives_take_turns_and_a_refusal_costs_none():
    loud, quiet = Objective(np.array([90, 80, 70, 0, 0])), Objective(np.array([0, 0, 0, 2, 1]))
    assert greedy([loud, quiet], 4, admit=lambda row, _: row != 0).indices.tolist() == [1, 3, 2, 4]


@pytest.mark.parametrize("seed", range(5))
def test_refusals_leave_the_order_as_a_full_sort_gives_it(seed):
    rng = np.random.default_rng(seed)
    gains, allowed = rng.integers(0, 300, 5000), rng.random(5000) < 0.1
    expected = [row for row in np.argsort(-gains, kind="stable") if allowed[row]]
    assert greedy([Objective(gains)], 5000, lambda row, _: allowed[row]).indices.tolist() == expected
