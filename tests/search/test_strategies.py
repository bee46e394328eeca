"""The one test that every strategy must pass, on real vectors of both embedders."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from talisman.data.split import draw_query
from talisman.data.tables import paths_of, rows_by_image, xyxy_of
from talisman.data.targets import Target
from talisman.embedding.embeddings import Vectors
from talisman.embedding.spec import EmbedderSpec
from talisman.mining.matches import match_pool
from talisman.search.picks import Options, pick
from talisman.search.query import Problem
from talisman.selection.similarity import unit
from talisman.selection.strategies import STRATEGIES
from talisman.support.errors import TalismanError

MOTORCYCLE = Target("motorcycle")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def vectors(cache, detector_files):
    return {
        "dinov2": Vectors(EmbedderSpec(), cache),
        "detector": Vectors(EmbedderSpec("detector", detector_files), cache),
    }


@pytest.fixture(scope="module")
def problem(street):
    query = draw_query(street, [MOTORCYCLE], 4, seed=0)
    rest = street.without(query.image_ids)
    labeled = rest.only(rest.image_ids[:20])
    return Problem(rest.without(labeled.image_ids).unlabeled(), [MOTORCYCLE], query, labeled)


def ids(problem, vectors, cache, **options):
    return pick(problem, vectors, Options(**options), cache).picks["image_id"].to_pylist()


@pytest.mark.parametrize(
    ("name", "embedder"),
    [(name, "detector") for name in STRATEGIES]
    + [(name, "dinov2") for name, each in STRATEGIES.items() if each.reads == "similarity"],
)
def test_every_strategy(name, embedder, problem, vectors, cache):
    def choose(pool, budget):
        return pick(replace(problem, pool=pool), vectors[embedder], Options(name, budget), cache).picks

    picks = choose(problem.pool, 8)
    assert picks["rank"].to_pylist() == list(range(1, 9))
    assert len(set(picks["image_id"].to_pylist()) & set(paths_of(problem.pool))) == 8
    assert np.isfinite(picks["gain"].to_numpy()).all()
    assert choose(problem.pool, 8) == picks
    assert choose(problem.pool[:3], 8).num_rows == 3
    assert choose(problem.pool[:0], 8).num_rows == 0


def test_the_default_finds_the_rare_class_and_boxes_it(problem, vectors, cache, street):
    truth = MOTORCYCLE.objects(street)
    rows = rows_by_image(truth)
    picks = pick(problem, vectors["dinov2"], Options("gcmi", 8), cache).picks
    assert sum(image_id in rows for image_id in paths_of(problem.pool)) < 0.2 * problem.pool.num_rows
    for image_id, (x1, y1, x2, y2) in zip(picks["image_id"].to_pylist(), xyxy_of(picks), strict=True):
        left, top, right, bottom = xyxy_of(truth)[rows[image_id][0]]
        assert x1 < right and left < x2 and y1 < bottom and top < y2


def test_the_papers_similarity_is_the_largest_plain_cosine(problem, vectors):
    stored = vectors["detector"].gather(problem.pool, ["vectors"])["vectors"].astype(np.float32)
    examples, boxes = unit(vectors["detector"].of_boxes(problem.query)), rows_by_image(problem.query.boxes)
    expected = [(unit(stored) @ examples[boxes[image_id]].T).max(axis=(1, 2)) for image_id in sorted(boxes)]
    assert match_pool(problem, vectors["detector"]).similarities[0] == pytest.approx(
        np.transpose(expected), abs=1e-5
    )


def test_targets_share_the_budget_whatever_their_number_of_examples(problem, vectors, cache):
    trucks = draw_query(problem.labeled, [Target("truck")], 1, seed=0)
    both = replace(problem, targets=[MOTORCYCLE, Target("truck")], query=problem.query.updated(trucks))
    assert (
        pick(both, vectors["dinov2"], Options("gcmi", 6), cache).picks["target"].to_pylist()
        == ["motorcycle", "truck"] * 3
    )


def test_rejections_steer_away_from_their_like(problem, vectors):
    before = match_pool(problem, vectors["dinov2"]).resemblance[0]
    best = np.argsort(-before)[:6]
    after = match_pool(replace(problem, rejected=problem.pool.take(best[:3])), vectors["dinov2"]).resemblance[
        0
    ]
    assert (after[best[3:]] < before[best[3:]]).all()


def test_confirmed_hits_do_not_outweigh_the_given_examples(problem, vectors):
    cars = problem.labeled.with_boxes(Target("car").objects(problem.labeled))
    strays = cars.with_boxes(cars.boxes.set_column(1, "label", [["motorcycle"] * cars.boxes.num_rows]))
    grown = replace(problem, query=problem.query.updated(strays), confirmed=strays.image_ids)
    before, after = (match_pool(each, vectors["dinov2"]) for each in (problem, grown))
    assert len(after.examples) > 3 * len(before.examples)
    assert (after.directions @ unit(before.directions.mean(axis=0))).min() > 0.9


def test_picks_per_video_can_be_capped(problem, vectors, cache):
    videos = pa.array([f"clip{row % 3}" for row in range(problem.pool.num_rows)])
    filmed = replace(problem, pool=problem.pool.set_column(5, "video", videos))
    assert len(ids(filmed, vectors["dinov2"], cache, strategy="gcmi", budget=20, caps={"video": 2})) == 6
    with pytest.raises(TalismanError, match="Did you mean 'video'"):
        ids(filmed, None, cache, strategy="random", budget=20, caps={"videos": 2})


@pytest.mark.parametrize("where", ["pending", "rejected"])
def test_a_repeat_of_an_image_already_out_is_passed_over(where, problem, vectors, cache):
    options = {"strategy": "random", "budget": 2}
    first, second = ids(problem, None, cache, **options)
    twin = problem.pool.filter([each == first for each in paths_of(problem.pool)]).set_column(
        0, "image_id", [["twin"]]
    )
    assert ids(replace(problem, **{where: twin}), None, cache, **options)[0] == second


def test_fewer_are_picked_when_little_resembles_the_query(problem, vectors, cache, street):
    picked = ids(problem, vectors["dinov2"], cache, strategy="gcmi", budget=100, min_similarity=0.5)
    assert picked
    assert set(picked) <= set(MOTORCYCLE.objects(street)["image_id"].to_pylist())


def test_near_copies_of_the_holdout_are_passed_over_even_without_duplicate_control(problem, cache):
    options = {"strategy": "random", "budget": 200, "duplicate_threshold": None}
    twins = problem.pool[:2].set_column(0, "image_id", [["one twin", "another"]])
    picked = ids(replace(problem, held_out=twins), None, cache, **options)
    assert set(paths_of(problem.pool)) - set(picked) == set(paths_of(problem.pool[:2]))


def test_the_target_that_has_waited_longest_goes_first(problem, vectors, cache):
    targets = [MOTORCYCLE, Target("truck"), Target("car")]
    all_three = replace(
        problem, targets=targets, query=draw_query(problem.labeled, targets[1:], 1, 0).updated(problem.query)
    )
    served = []
    for _night in range(3):
        served += (
            pick(all_three, vectors["dinov2"], Options("gcmi", 2, served=served), cache)
            .picks["target"]
            .to_pylist()
        )
    assert served == ["motorcycle", "truck", "car"] * 2
