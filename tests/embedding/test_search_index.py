"""The index against exact scores, on generated vectors whose variance falls off as real ones' does."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch

from talisman.embedding import codebooks, search_index
from talisman.embedding.cells import Cells
from talisman.embedding.regions import Regions, quantize
from talisman.embedding.search_index import SearchIndex, View
from talisman.embedding.segments import LostSegmentError
from talisman.embedding.store import DamagedShardError, Store
from talisman.selection.similarity import Whitening, unit

WIDTH, REGIONS, SHARD = 196, 7, 50  # none suits faiss's blocks


class Pool:
    def __init__(self, location, cache):
        self.store, self.rng = Store(str(location), cache), np.random.default_rng(0)
        self.regions, self.scenes = {}, {}
        self.count = 0

    def add(self, shards, season=0):
        world = np.random.default_rng(100 + season)
        axes, centre = np.linalg.qr(world.normal(size=(WIDTH, WIDTH)))[0], world.normal(size=WIDTH) / 4
        for _ in range(shards):
            drawn = self.rng.normal(size=(SHARD, REGIONS + 1, WIDTH)) / np.arange(1, WIDTH + 1) ** 0.6
            vectors, ids = (
                torch.tensor(drawn @ axes + centre),
                [f"i{self.count + row}" for row in range(SHARD)],
            )
            quantized = {name: each.numpy() for name, each in quantize(vectors[:, 1:]).items()}
            batch = Regions(scene=vectors[:, 0].half().numpy(), **quantized)
            self.store.write(ids, batch.columns())
            self.regions.update(zip(ids, batch.dequantize(), strict=True))
            self.scenes.update(zip(ids, batch.scene.astype(np.float32), strict=True))
            self.count += SHARD
        return self

    def open(self, ids=None):
        self.ids = list(ids or self.regions)
        self.views = {}
        for column, values, shrinkage in (("vectors", self.regions, 0.5), ("scene", self.scenes, 1)):
            sample = np.stack([values[each] for each in self.rng.permutation(self.ids)[:400]])
            self.views[column] = View(Whitening.fit(sample.reshape(-1, WIDTH), shrinkage), sample)
        return SearchIndex(self.store, self.store.index(), pa.chunked_array([self.ids]), self.views)

    def recall(self, index, is_wanted=None):
        """Of the exact best 10, among the index's best 80."""
        is_wanted = np.ones(len(self.ids), bool) if is_wanted is None else is_wanted
        regions = self.views["vectors"].whitening(np.stack([self.regions[each] for each in self.ids]))
        directions = unit(regions[self.rng.integers(len(regions), size=(10, 3)), 0].mean(1))
        exact = (regions @ directions.T).max(1)[is_wanted]
        estimated = index.best_cosines("vectors", directions, is_wanted)[is_wanted]
        pairs = zip(np.argsort(-exact.T)[:, :10], np.argsort(-estimated.T)[:, :80], strict=True)
        return np.mean([np.isin(*pair) for pair in pairs])

    def files(self, pattern="*.codes"):
        return set(self.store.index_folder.glob(pattern))


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.setattr(search_index, "SEGMENT_IMAGES", 4 * SHARD)
    return Pool(tmp_path / "store", tmp_path / "cache").add(12)


def test_it_keeps_the_ranking_under_another_samples_whitening(pool):
    pool.open()
    assert pool.recall(pool.open(list(pool.regions)[::-1])) > 0.9


def test_the_few_images_that_a_filter_leaves_are_all_told_apart(pool):
    index = pool.open()
    assert pool.recall(index, np.arange(600) % 4 == 0) > 0.95


def test_a_question_reads_only_the_nearest_cells_and_finds_each_kind_of_object_there(tmp_path, monkeypatch):
    rng, store = np.random.default_rng(0), Store(str(tmp_path / "store"), tmp_path)
    kinds, kind_of = rng.normal(size=(80, WIDTH)), rng.integers(80, size=(20 * SHARD, REGIONS))
    vectors = np.float32(kinds[kind_of] + rng.normal(size=(*kind_of.shape, WIDTH)))
    ids = list(map(str, range(len(vectors))))
    for start in range(0, len(ids), SHARD):
        quantized = quantize(torch.tensor(vectors[start : start + SHARD]))
        store.write(ids[start : start + SHARD], {name: each.numpy() for name, each in quantized.items()})
    whitening, load, read = Whitening.fit(vectors.reshape(-1, WIDTH), 0.5), Cells.load, []
    index = SearchIndex(store, store.index(), pa.chunked_array([ids]), {"vectors": View(whitening, vectors)})
    monkeypatch.setattr(codebooks, "_LEAST_READ", 0)
    monkeypatch.setattr(Cells, "load", lambda *given: read.append(rows := load(*given)) or rows)
    estimated = index.best_cosines("vectors", whitening(np.float32(kinds)), np.ones(len(ids), bool))
    for kind, scores in enumerate(estimated.T):
        having = np.flatnonzero((kind_of == kind).any(axis=1))
        assert np.isin(having, np.argsort(-scores)[: len(having)]).mean() > 0.9
    assert sum(map(len, read)) / len(kinds) < kind_of.size / 4


def test_whole_image_terms_are_nearly_exact(pool):
    pool.open()
    index, scenes = pool.open(), np.stack(list(pool.scenes.values()))
    whitened, plain = np.random.default_rng(1).normal(size=(2, 3, WIDTH))
    exact = np.hstack([pool.views["scene"].whitening(scenes) @ whitened.T, scenes @ plain.T])
    errors = np.abs(index.products("scene", whitened, plain) - exact).mean(axis=0)
    assert (errors < 0.05 * exact.std(axis=0)).all()


def test_each_night_adds_a_segment_and_small_ones_are_merged(pool):
    pool.open()
    first = pool.files()
    for _night in range(11):
        index = pool.add(1).open()
        assert first < pool.files() and len(pool.files()) <= len(first) + 9
    assert pool.recall(index) > 0.75  # of twice as many images


@pytest.mark.parametrize("pattern", ["*.codes", "*.parquet", "*.npz"])
@pytest.mark.parametrize(
    "damage",
    [None, lambda content: content[:-9], lambda content: content[:99] + bytes(900) + content[999:]],
    ids=["lost", "cut off", "zeroed"],
)
def test_it_is_mended(pool, pattern, damage):
    pool.open()
    file = min(pool.files(pattern))
    file.write_bytes(broken := damage(file.read_bytes())) if damage else file.unlink()
    (leftover := file.with_name(f".{'0' * 32}.partial")).touch()
    (foreign := file.with_name("mine.parquet")).touch()
    assert pool.recall(pool.open()) > 0.9
    assert len(pool.files()) == 3 and foreign.exists() and not leftover.exists()
    assert not damage or not file.exists() or file.read_bytes() != broken


def test_an_open_index_says_when_its_files_have_gone(pool):
    index = pool.open()
    shutil.rmtree(pool.store.index_folder)
    with pytest.raises(LostSegmentError):
        pool.recall(index)


def test_it_follows_drift_and_eviction(pool, tmp_path, capsys):
    pool.open()
    summer, old = list((tmp_path / "store").iterdir()), pool.files()
    assert pool.recall(pool.add(12, season=1).open()) > 0.85
    for shard in summer:
        shard.unlink()
    assert pool.recall(pool.open(list(pool.regions)[600:])) > 0.9
    assert "have changed" in capsys.readouterr().err
    assert not old & pool.files() and len(pool.files()) <= 4


def test_segments_of_evicted_shards_go(pool, tmp_path):
    pool.open()
    for shard in sorted((tmp_path / "store").iterdir())[:4]:
        shard.unlink()
    assert pool.recall(pool.open(pool.store.index().image_ids.to_pylist())) > 0.9
    assert len(pool.files()) == 2


@pytest.mark.parametrize("is_remote", [False, True])
def test_single_rows_are_read_without_opening_a_shard(is_remote, tmp_path, monkeypatch):
    pool = Pool(f"memory://{tmp_path.name}/store" if is_remote else tmp_path / "store", tmp_path).add(12)
    pool.open()
    monkeypatch.setattr(Store, "_opened", None)
    ids = pool.ids[::-7]
    batches = list(pool.store.scan(pool.store.index(), pa.chunked_array([ids]), ["vectors", "scales"]))
    assert sorted(np.concatenate([places for places, _ in batches])) == list(range(len(ids)))
    for places, arrays in batches:
        assert np.array_equal(Regions(**arrays).dequantize(), [pool.regions[ids[each]] for each in places])


def test_a_damaged_row_is_never_returned(pool, tmp_path):
    pool.open()
    stored = pool.store.index()
    shard = stored.maps[stored.shards[0]]
    with (tmp_path / "store" / shard.name).open("r+b") as file:
        file.seek(shard.offsets["vectors"])
        file.write(b"flip")
    with pytest.raises(DamagedShardError):
        list(pool.store.scan(stored, stored.image_ids[:1], ["vectors"]))
    assert shard.name not in pool.store.index(stored).shards
