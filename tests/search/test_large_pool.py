"""Searches through the index, on a pool that is called large by lowering the limits."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from talisman import Miner
from talisman.data.split import draw_query
from talisman.data.targets import Target
from talisman.embedding import embeddings
from talisman.search import shortlist, whitened
from talisman.search.config import SelectionConfig
from talisman.search.estimates import Estimates
from talisman.search.profile import build_profile
from talisman.search.query import Query
from talisman.support import large_tables

MOTORCYCLE = Target("motorcycle")


@pytest.fixture(scope="module")
def boxes(street):
    return Query([MOTORCYCLE], draw_query(street, [MOTORCYCLE], 4, seed=0))


@pytest.fixture(scope="module")
def embedded(street, boxes, tmp_path_factory):
    miner = Miner(street.without(boxes.examples.image_ids).images[:60], tmp_path_factory.mktemp("out"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embeddings, "SHARD_IMAGES", 10)
        for query in (boxes, Query.read(None, texts="a motorcycle")):
            miner.search(query, words=True).next(1, outline=False)
    return miner


@pytest.fixture
def miner(embedded, tmp_path, monkeypatch):
    monkeypatch.setattr(large_tables, "_FEW_ROWS", 0)
    return Miner(embedded.pool, shutil.copytree(embedded.out, tmp_path / "out"))


@pytest.fixture
def narrow(monkeypatch):
    def narrow():
        monkeypatch.setattr(whitened, "MOST_EXACT", 15)
        monkeypatch.setattr(shortlist, "MOST_NEWCOMERS", 3)

    return narrow


def picked(search, count=4):
    return search.next(count, outline=False)["image_id"].to_pylist()


def test_it_picks_what_the_exact_scan_does_with_the_same_scores(miner, boxes, narrow):
    def ask():
        search = miner.search(boxes, words=False)
        first = search.next(4, outline=False)
        search.feedback(
            accepted=first["image_id"][:2].to_pylist(), rejected=first["image_id"][2:].to_pylist()
        )
        return pa.concat_tables([first, search.next(2, outline=False)])

    exact = ask()
    assert not list(miner.cache.glob("index-*"))
    narrow()
    indexed = ask()
    assert list(miner.cache.glob("index-*/dinov2-*/*.codes"))
    assert indexed["image_id"] == exact["image_id"]
    assert indexed["score"].to_pylist() == pytest.approx(exact["score"].to_pylist(), abs=0.01)


def test_the_index_gives_scene_and_words_the_bonus_that_the_store_does(miner, boxes):
    space = miner.matcher(SelectionConfig(words=True))._space
    profile = build_profile(space, replace(boxes, texts={"motorcycle": ["a motorcycle"]}), MOTORCYCLE)
    estimates, rows = Estimates(space, miner.candidates), space.hold(miner.pool)
    assert profile.context and profile.words_weight
    for part in (profile, replace(profile, context=None), replace(profile, phrase=None)):
        exact = part.bonus(space.context[rows], space.views[rows])
        assert np.abs(part.estimated_bonus(estimates) - exact).max() < 0.1 * exact.std()


def test_words_alone_go_through_the_index_too(miner, narrow):
    exact = picked(miner.search(text="a motorcycle"), 8)
    narrow()
    assert len(set(picked(miner.search(text="a motorcycle"))).intersection(exact)) >= 3


def test_a_filter_holds_and_does_not_outlast_its_search(miner, boxes, narrow):
    filters = [{"timeofday": "daytime"}, {}]
    exact = [picked(miner.search(boxes, only=only)) for only in filters]
    assert exact[0] != exact[1]
    narrow()
    assert [picked(miner.search(boxes, only=only)) for only in filters] == exact


def test_no_image_is_shown_twice_or_left_out(miner, boxes, narrow):
    narrow()
    search = miner.search(boxes, duplicate_threshold=None)
    shown = [each for _ in range(13) for each in picked(search, 5)]
    assert sorted(shown) == sorted(miner.pool["image_id"].to_pylist())


@pytest.mark.parametrize("late", [2, 20])
def test_images_that_are_embedded_meanwhile_are_found(late, miner, boxes, narrow, tmp_path):
    best = picked(miner.search(boxes), late)
    narrow()
    growing, store = Miner(miner.pool, tmp_path / "growing"), miner.embeddings()
    columns = ["boxes", "vectors", "scales", "scene", "count"]
    for images in (miner.candidates.without(best).table(), miner.candidates.among(best)):
        growing.embeddings().store.write(
            images["image_id"].to_pylist(), store.read(images, columns).columns()
        )
        first = picked(growing.search(boxes, ready_only=True), 2)
    assert first == best[:2]


def test_a_lost_index_and_a_damaged_shard_are_made_again(miner, boxes, narrow):
    narrow()
    first = picked(miner.search(boxes))
    shutil.rmtree(miner.embeddings().store.index_folder)
    shard = min(miner.out.glob("store/dinov2-*/*.parquet"))
    shard.write_bytes(shard.read_bytes()[:-20])
    assert picked(miner.search(replace(boxes, confirmed=["so that it is a new question"]))) == first
    assert list(miner.cache.glob("index-*/dinov2-*/*.codes"))


@pytest.mark.parametrize("do_collide", [False, True])
def test_ids_of_any_length_are_found_where_they_first_stand(do_collide, monkeypatch):
    if do_collide:
        monkeypatch.setattr(large_tables, "_hashes", lambda texts: np.zeros(len(texts), np.uint64))
    ids = [f"é{number}" * (number % 7) for number in range(5000)]
    asked = [*ids[::-9], "absent", "a longer one than any in the column, by some way"]
    finder = large_tables.Finder(pa.chunked_array([ids[:99], ids[99:]]))
    places = finder.places(pa.chunked_array([["cut", *asked]])[1:])
    assert places.tolist() == [ids.index(each) if each in ids else -1 for each in asked]
