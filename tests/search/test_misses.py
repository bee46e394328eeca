"""Selection with a model that is known by its predictions."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import talisman
from talisman.data.split import draw_query
from talisman.data.tables import DETECTIONS, Dataset, rows_of
from talisman.data.targets import Target, hits
from talisman.detection.predictions.source import PredictionFiles
from talisman.detection.predictions.table import Predictions
from talisman.search.matching import Located, Matches
from talisman.search.misses import prefer_misses
from talisman.search.query import Query
from talisman.support.errors import TalismanError
from tests import support

BUS = Target("bus")
POOL = Dataset.from_rows([{"image_id": name, "width": 100, "height": 100} for name in "abcdefg"], []).images


def predicted(seen, *rows):
    detections = pa.Table.from_pylist(
        [dict(zip(DETECTIONS.names, row, strict=True)) for row in rows], DETECTIONS
    )
    return Predictions(detections, frozenset(seen), ["car", "bus"])


def test_only_a_find_of_that_class_at_that_region_lowers_a_match():
    def locate(rows):
        return Located(np.tile([0.1, 0.1, 0.2, 0.2], (len(rows), 1)), None, np.zeros(len(rows), int))

    similarity = np.array([[1.0]] * 6 + [[0.2]])
    matches = Matches([{"target": "bus"}], similarity, similarity[:, 0], np.zeros((1, 1)), locate)
    model = predicted(
        "abcdeg",  # of which e is empty; f was never run
        ("a", "bus", 0, 0, 50, 50, 1.0),
        ("b", "bus", 0, 0, 50, 50, 0.5),
        ("c", "bus", 60, 60, 90, 90, 1.0),
        ("d", "car", 0, 0, 50, 50, 1.0),
    )
    (lowered,) = prefer_misses([matches], POOL, lambda _: model, budget=3)
    assert lowered[:, 0] == pytest.approx([0.2, 0.6, 1, 1, 1, 0.8, 0.2])


@pytest.mark.parametrize(
    ("strategy", "best"),
    [
        ("class-score", "ab"),
        ("targeted-entropy", "ba"),
        ("entropy", "cb"),
        ("margin", "cb"),
        ("least-confidence", "cb"),
    ],
)
def test_baselines_rank_empty_images_last_and_pass_over_unseen_ones(strategy, best, street, tmp_path):
    pool = street.unlabeled()[:6]
    ids = dict(zip("abcdef", pool["image_id"].to_pylist(), strict=True))
    found = [("a", "bus", 0.95), ("b", "bus", 0.6), ("c", "car", 0.5)]
    model = predicted(
        [ids[name] for name in "abcd"], *((ids[name], label, 0, 0, 9, 9, p) for name, label, p in found)
    )
    search = talisman.Miner(pool, tmp_path).search(Query([BUS], model=model), strategy=strategy, words=False)
    picks = search.next(6)["image_id"].to_pylist()
    assert picks[:2] == [ids[name] for name in best] and set(picks[2:]) <= {ids[name] for name in "acd"}
    assert (len(picks), search.account.passed_over) == (4, {"not known to have been run": 2})


def test_predictions_are_stored_with_their_empty_images(tmp_path):
    model = predicted("ab", ("a", "bus", 0, 0, 5, 5, 0.5))
    model.save(tmp_path / "model.parquet")
    assert Predictions.load(tmp_path / "model.parquet") == model
    assert model.updated(predicted("ac")) == predicted("abc")


@pytest.fixture
def scene(street, tmp_path):
    """A pool of 6 images with a truck and 10 without, and 6 labelled images with a truck."""
    holders = hits(street, [Target("truck")]).image_ids
    pool = street.only([*holders[:6], *street.without(holders).image_ids[:10]])
    (tmp_path / "pool").mkdir()
    for path in pool.paths.values():
        shutil.copy(path, tmp_path / "pool")
    return pool, street.only(holders[6:12])


def test_mine_prefers_what_the_model_misses(scene, street, tmp_path):
    pool, labeled = scene
    query = support.write_coco(tmp_path / "query.json", draw_query(labeled, [Target("truck")], 5, seed=0))
    given = (tmp_path / "pool", query, 2, tmp_path / "out")
    best = talisman.mine(*given)["image_id"].to_pylist()
    run = support.write_predictions(tmp_path / "run", pool.only(best), street.classes)
    options = ["--query", query, "--budget", 2, "--out", "out", "--predictions", run, "--all-run"]
    support.talisman(tmp_path, "mine", "pool", *options)
    picks = support.picked_ids(tmp_path / "out/picks.parquet")
    assert set(picks) <= set(hits(pool, [Target("truck")]).image_ids) - set(best)
    assert talisman.mine(*given, predictions=run, prefer_misses=False)["image_id"].to_pylist() == best
    with pytest.raises(TalismanError, match="need a trained detector"):
        talisman.mine(*given, predictions=run, strategy="coreset")


def test_misses_in_labelled_data_are_examples_only_where_the_model_was_run(scene, street, tmp_path):
    pool, labeled = scene
    found, missed, unseen = (labeled.image_ids[start : start + 2] for start in (0, 2, 4))
    others = labeled.boxes.filter(pc.not_equal(labeled.boxes["label"], "truck"))
    finds = labeled.only(found).joined(labeled.only(missed).with_boxes(rows_of(others, missed)))
    files = PredictionFiles(location=str(support.write_predictions(tmp_path / "run", finds, street.classes)))
    for path in labeled.only(missed).paths.values():  # an empty file says that the image was run
        (tmp_path / "run/labels" / f"{Path(path).stem}.txt").touch()
    miner, file = (
        talisman.Miner(pool.unlabeled(), tmp_path),
        support.write_coco(tmp_path / "labeled.json", labeled),
    )
    query = miner.search(labeled=file, predictions=files).query
    assert (query.targets, set(query.examples.image_ids)) == ([Target("truck")], set(missed))
    query = miner.search(
        labeled=file, targets="truck", predictions=files.model_copy(update={"all_run": True})
    ).query
    assert set(query.examples.image_ids) == {*missed, *unseen}
    assert query.model.seen == set(labeled.image_ids)  # the files say nothing of the pool


def test_a_checkpoint_is_run_for_its_misses_only_if_asked(scene, detector_files, tmp_path):
    pool, labeled = scene
    query, miner = (
        Query([Target("car")], labeled, model=detector_files),
        talisman.Miner(pool.unlabeled(), tmp_path),
    )
    stored = detector_files.predict(pool.images, "cpu", "auto")

    def gains(query, **config):
        return miner.search(query, **config).next(4, outline=False)["gain"].to_pylist()

    assert gains(query) == gains(replace(query, model=None))
    assert gains(query, prefer_misses=True) == pytest.approx(gains(replace(query, model=stored)), rel=0.05)
    assert sum(gains(query, prefer_misses=True)) < sum(gains(query))
