"""What every strategy must do, on real embeddings of both encoders."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from talisman import Miner, TalismanError
from talisman.data.split import draw_query
from talisman.data.tables import paths_of, rows_by_image, xyxy_of
from talisman.data.targets import Target
from talisman.search.query import Query
from talisman.selection.similarity import unit
from talisman.selection.strategies import STRATEGIES

MOTORCYCLE = Target("motorcycle")


@pytest.fixture(scope="module")
def query(street):
    examples = draw_query(street, [MOTORCYCLE], 4, seed=0)
    rest = street.without(examples.image_ids)
    return Query([MOTORCYCLE], examples, rest.only(rest.image_ids[:20]))


@pytest.fixture(scope="module")
def pool(street, query):
    return street.without(query.known_images()["image_id"]).unlabeled()


@pytest.fixture(scope="module")
def miner_of(tmp_path_factory, pool):
    out = tmp_path_factory.mktemp("out")
    return lambda images=pool, **options: Miner(images, out, **options)


@pytest.fixture(scope="module")
def miner(miner_of):
    return miner_of()


def ids(picks):
    return picks["image_id"].to_pylist()


@pytest.mark.parametrize(
    ("name", "embedder"),
    [(name, "detector") for name in STRATEGIES]
    + [(name, "dinov2") for name, each in STRATEGIES.items() if each.reads == "similarity"],
)
def test_every_strategy(name, embedder, pool, query, miner_of, detector_files):
    def search(images):
        detector = detector_files if embedder == "detector" else None
        return miner_of(images, embedder=embedder, detector=detector).search(query, strategy=name)

    picks = (asked := search(pool)).next(8)
    assert picks["rank"].to_pylist() == list(range(1, 9))
    assert len({*ids(picks), *ids(asked.next(4))} & set(paths_of(pool))) == 12
    assert np.isfinite(picks["gain"].to_numpy()).all()
    assert search(pool).next(8) == picks
    assert search(pool[:3]).next(8).num_rows == 3
    assert search(pool[:0]).next(8).num_rows == 0


def test_the_default_finds_the_rare_class_and_boxes_it(miner, query, street):
    truth = MOTORCYCLE.objects(street)
    rows, picks = rows_by_image(truth), miner.search(query).next(8)
    assert sum(image_id in rows for image_id in paths_of(miner.pool)) < 0.2 * miner.pool.num_rows
    for image_id, (x1, y1, x2, y2) in zip(ids(picks), xyxy_of(picks), strict=True):
        left, top, right, bottom = xyxy_of(truth)[rows[image_id][0]]
        assert x1 < right and left < x2 and y1 < bottom and top < y2


def test_a_second_question_refits_nothing_and_embeds_nothing(miner, query, monkeypatch):
    first = miner.search(query).next(5)
    monkeypatch.setattr("talisman.selection.similarity.Whitening.fit", None)
    monkeypatch.setattr(miner.embeddings().encoder, "embed", None)
    assert miner.search(query).next(5) == first
    assert miner.search(query, strategy="flmi", eta=2).next(5).num_rows == 5


def test_the_papers_similarity_is_the_largest_plain_cosine(miner_of, pool, query, detector_files):
    miner = miner_of(embedder="detector", detector=detector_files)
    stored = miner.embeddings().read(pool, ["vectors"]).dequantize()
    examples, boxes = unit(miner.embeddings().of_boxes(query.examples)), rows_by_image(query.examples.boxes)
    expected = [(unit(stored) @ examples[boxes[image_id]].T).max(axis=(1, 2)) for image_id in sorted(boxes)]
    assert miner.matcher().match(query, pool)[0].similarity == pytest.approx(np.transpose(expected), abs=1e-5)


def with_targets(query, *names):
    more = [Target(name) for name in names]
    examples = query.examples.updated(draw_query(query.labeled, more, 1, seed=0))
    return replace(query, targets=[MOTORCYCLE, *more], examples=examples)


def test_targets_share_the_budget_whatever_their_number_of_examples(miner, query):
    assert (
        miner.search(with_targets(query, "truck")).next(6)["target"].to_pylist()
        == ["motorcycle", "truck"] * 3
    )


def test_the_target_that_has_waited_longest_goes_first(miner, query):
    search = miner.search(with_targets(query, "truck", "car"))
    served = [target for _night in range(3) for target in search.next(2)["target"].to_pylist()]
    assert served == ["motorcycle", "truck", "car"] * 2


def test_rejections_steer_away_from_their_like(miner, pool, query):
    before = miner.matcher().match(query, pool)[0].resemblance
    best = np.argsort(-before)[:6]
    after = miner.matcher().match(replace(query, rejected=pool.take(best[:3])), pool)[0].resemblance
    assert (after[best[3:]] < before[best[3:]]).all()


def test_confirmed_hits_do_not_outweigh_the_given_examples(miner, pool, query):
    cars = query.labeled.with_boxes(Target("car").objects(query.labeled))
    strays = cars.with_boxes(cars.boxes.set_column(1, "label", [["motorcycle"] * cars.boxes.num_rows]))
    before, after = (miner.matcher().match(each, pool)[0] for each in (query, query.with_hits(strays)))
    assert len(after.examples) > 3 * len(before.examples)
    assert (after.directions @ unit(before.directions.mean(axis=0))).min() > 0.9


def test_picks_per_video_can_be_capped(miner_of, pool, query):
    filmed = miner_of(pool.set_column(5, "video", pa.array([f"clip{row % 3}" for row in range(len(pool))])))
    assert len(filmed.search(query, caps={"video": 2}).next(20)) == 6
    with pytest.raises(TalismanError, match="Did you mean 'video'"):
        filmed.search(query, strategy="random", caps={"videos": 2}).next(20)


@pytest.mark.parametrize(
    ("where", "threshold"), [("pending", 0.8), ("rejected", 0.8), ("held_out", 0.8), ("held_out", None)]
)
def test_a_repeat_of_an_image_already_out_or_held_out_is_passed_over(where, threshold, miner, pool, query):
    options = {"strategy": "random", "duplicate_threshold": threshold}
    first, second = ids(miner.search(query, **options).next(2))
    twin = pool.filter([each == first for each in paths_of(pool)]).set_column(
        0, "image_id", [[f"{where} twin"]]
    )
    assert ids(miner.search(replace(query, **{where: twin}), **options).next(1)) == [second]


def test_fewer_are_picked_when_little_resembles_the_query(miner, query, street):
    picked = ids(miner.search(query, min_similarity=0.5).next(100))
    assert picked
    assert set(picked) <= set(MOTORCYCLE.objects(street)["image_id"].to_pylist())
