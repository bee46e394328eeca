import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from talisman.batching import map_batches
from talisman.embedding import vectors as vectors_module
from talisman.embedding.spec import EmbedderSpec
from talisman.embedding.store import Store
from talisman.embedding.vectors import Vectors
from talisman.errors import TalismanError
from talisman.hardware import Hardware


@pytest.fixture
def paths(street, monkeypatch):
    monkeypatch.setattr(vectors_module, "SHARD_IMAGES", 3)
    return street.only(street.image_ids[:7]).paths


def test_arrays_come_back_as_written_and_each_image_once(tmp_path):
    store, values = Store(str(tmp_path)), np.arange(24, dtype=np.float16).reshape(4, 2, 3)
    store.write(["a", "b", "c"], {"v": values[:3]})
    store.write(["c", "d"], {"v": values[2:]})
    found = [
        (key, row.tolist())
        for ids, arrays in store.scan(store.index(), {"a", "c", "d"}, ["v"])
        for key, row in zip(ids, arrays["v"], strict=True)
    ]
    assert sorted(found) == [(key, values[row].tolist()) for key, row in (("a", 0), ("c", 2), ("d", 3))]


def test_only_what_is_missing_is_embedded(paths, tmp_path):
    assert Vectors(EmbedderSpec(), tmp_path).ensure(dict(list(paths.items())[:4])) == 4
    assert Vectors(EmbedderSpec(), tmp_path).ensure(paths) == 3
    assert Vectors(EmbedderSpec(), tmp_path).ensure(paths) == 0
    assert Vectors(EmbedderSpec(regions_kept=5), tmp_path).ensure(paths) == 7


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-20],
        lambda content: content[:9000] + b"flip" + content[9004:],
    ],
    ids=["empty", "cut off", "flipped"],
)
def test_a_damaged_shard_is_computed_again(damage, paths, tmp_path):
    before = Vectors(EmbedderSpec(), tmp_path).gather(paths, ["vectors"])["vectors"]
    shard = sorted(tmp_path.glob("*/*.parquet"))[1]
    shard.write_bytes(damage(shard.read_bytes()))
    assert np.array_equal(Vectors(EmbedderSpec(), tmp_path).gather(paths, ["vectors"])["vectors"], before)


def test_the_default_store_takes_at_most_25_kb_an_image(street, tmp_path):
    Vectors(EmbedderSpec(), tmp_path).ensure(street.only(street.image_ids[:16]).paths)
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
