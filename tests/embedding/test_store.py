import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from talisman.accel.batching import map_batches
from talisman.accel.hardware import Hardware
from talisman.embedding import embeddings
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import EmbeddingSpec
from talisman.embedding.store import Store
from talisman.support.errors import TalismanError


@pytest.fixture
def images(street, monkeypatch):
    monkeypatch.setattr(embeddings, "SHARD_IMAGES", 3)
    return street.only(street.image_ids[:7]).images


def test_arrays_come_back_as_written_and_each_image_once(tmp_path):
    store, values = Store(str(tmp_path)), np.arange(24, dtype=np.float16).reshape(4, 2, 3)
    store.write(["a", "b", "c"], {"v": values[:3]})
    store.write(["c", "d"], {"v": values[2:]})
    found = [
        (place, row.tolist())
        for places, arrays in store.scan(store.index(), pa.chunked_array([["d", "?", "a", "c", "a"]]), ["v"])
        for place, row in zip(places, arrays["v"], strict=True)
    ]
    assert sorted(found) == [(place, values[row].tolist()) for place, row in ((0, 3), (2, 0), (3, 2), (4, 0))]


def test_only_what_is_missing_is_embedded(images, tmp_path):
    assert Embeddings(EmbeddingSpec(), tmp_path).ensure(images[:4]) == 4
    assert Embeddings(EmbeddingSpec(), tmp_path).ensure(images) == 3
    assert Embeddings(EmbeddingSpec(), tmp_path).ensure(images) == 0
    assert Embeddings(EmbeddingSpec(regions_kept=5), tmp_path).ensure(images) == 7


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-20],
        lambda content: content[:9000] + b"flip" + content[9004:],
    ],
    ids=["empty", "cut off", "flipped"],
)
def test_a_damaged_shard_is_computed_again(damage, images, tmp_path):
    before = Embeddings(EmbeddingSpec(), tmp_path).read(images, ["vectors"]).vectors
    shard = sorted(tmp_path.glob("*/*.parquet"))[1]
    shard.write_bytes(damage(shard.read_bytes()))
    assert np.array_equal(Embeddings(EmbeddingSpec(), tmp_path).read(images, ["vectors"]).vectors, before)


def test_the_default_store_takes_at_most_25_kb_an_image(street, tmp_path):
    Embeddings(EmbeddingSpec(), tmp_path).ensure(street.only(street.image_ids[:16]).images)
    assert sum(file.stat().st_size for file in tmp_path.glob("*/*.parquet")) / 16 <= 25_000


def test_a_shard_from_a_newer_release_is_refused_and_kept(tmp_path):
    pq.write_table(
        pa.table({"image_id": ["a"]}, metadata={"talisman.format": "99"}), tmp_path / "new.parquet"
    )
    with pytest.raises(TalismanError, match="newer Talisman"):
        Store(str(tmp_path)).index()
    assert (tmp_path / "new.parquet").exists()


def test_batches_shrink_when_memory_runs_out():
    def compute(pixels, numbers):
        if len(pixels) > 2:
            raise torch.OutOfMemoryError
        return numbers

    def prepare(number):
        return torch.zeros(3, 8, 8 + number % 2), number

    assert list(map_batches(range(40), prepare, compute, Hardware("cpu", torch.float32))) == list(range(40))


def test_asking_for_an_absent_column_costs_no_shard(tmp_path):
    (store := Store(str(tmp_path))).write(["a"], {"boxes": np.zeros((1, 4))})
    with pytest.raises(TalismanError, match="has no scene"):
        store.lookup(["a"], "scene")
    assert list(store.lookup(["a"], "boxes")) == ["a"]
