"""The pipeline that a GPU gets, which a CPU takes too when it is given decoding processes."""

from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from PIL import Image

from talisman.accel.hardware import Hardware
from talisman.embedding import feeding
from talisman.embedding.regions import Regions
from talisman.embedding.shards import write_shards
from talisman.embedding.spec import EmbeddingSpec
from talisman.embedding.store import Store
from talisman.media import decoding
from talisman.media.decoding import Fit
from talisman.media.images import UnreadableImageError, load_image
from talisman.selection.similarity import unit
from talisman.support.errors import TalismanError


class Thumbnails:
    """Its embedding is the image's first pixels."""

    def __init__(self, fit, hardware=None, most=99):
        self.fit, self.hardware, self.most = fit, hardware or Hardware("cpu", torch.float32), most

    def encode(self, paths, pixels):
        if len(pixels) > self.most:
            raise torch.OutOfMemoryError
        return {"scene": pixels[:, :, :8, :8].flatten(1).half()}


@pytest.fixture
def files(tmp_path):
    """Noise in several sizes and formats, of which one is far larger than any model takes."""
    rng, paths = np.random.default_rng(0), {}
    for number in range(45):
        size, suffix = [((64, 40), "jpg"), ((30, 50), "png"), ((300, 200), "png")][number % 3]
        paths[str(number)] = str(tmp_path / f"{number}.{suffix}")
        Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(size).save(
            paths[str(number)]
        )
    return paths


def in_shards(paths, size=20):
    pairs = list(paths.items())
    return [dict(pairs[start : start + size]) for start in range(0, len(pairs), size)]


def stored(store, ids, columns=("scene",)):
    batches = list(store.scan(store.index(), pa.chunked_array([list(ids)]), columns))
    order = np.argsort(np.concatenate([places for places, _ in batches]))
    return Regions(**{name: np.concatenate([each[name] for _, each in batches])[order] for name in columns})


@pytest.mark.parametrize("decoders", [0, 2])
def test_each_store_gets_each_image_at_its_own_size(decoders, hardware, files, tmp_path):
    fits = [Fit(48, stride=8), Fit(32, square=16)]
    encoders = {Store(str(tmp_path / str(fit.longest))): Thumbnails(fit, hardware, most=3) for fit in fits}
    assert list(write_shards(encoders, in_shards(files), decoders)) == [20, 20, 5]
    for store, encoder in encoders.items():
        images = (load_image(path)[0] for path in files.values())
        resized = [each.resize(encoder.fit.size_for(each.size), Image.Resampling.BILINEAR) for each in images]
        expected = [np.asarray(each)[:8, :8].transpose(2, 0, 1).ravel() for each in resized]
        assert np.abs(stored(store, files).scene - expected).max() <= 1


def test_a_file_is_read_once_for_all_the_models(files, tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(
        decoding, "load_image", lambda path, side: read.append(path) or load_image(path, side)
    )
    encoders = {Store(str(tmp_path / str(side))): Thumbnails(Fit(side, 8)) for side in (32, 48)}
    list(write_shards(encoders, in_shards(files)))
    assert read == list(files.values())


@pytest.mark.parametrize("decoders", [0, 2])
def test_a_bad_file_is_named_and_the_shards_before_it_are_kept(decoders, files, tmp_path):
    Path(files["42"]).write_bytes(b"no picture")
    store = Store(str(tmp_path / "store"))
    with pytest.raises(UnreadableImageError, match=r"42\.jpg"):
        list(write_shards({store: Thumbnails(Fit(48, 8))}, in_shards(files), decoders))
    assert len(store.index().image_ids) == 40


def test_a_decoder_that_dies_is_reported_and_replaced(files, tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "_idle_decoders", type(feeding._idle_decoders)())
    encoders, before = {Store(str(tmp_path / "store")): Thumbnails(Fit(48, 8))}, psutil.Process().children()
    list(write_shards(encoders, in_shards(files), 1))
    (decoder,) = set(psutil.Process().children()).difference(before)
    decoder.kill()
    with pytest.raises(TalismanError, match="decodes images died"):
        list(write_shards(encoders, in_shards(files), 1))
    assert sum(write_shards(encoders, in_shards(files), 1)) == 45


def test_resizing_on_the_device_gives_the_vectors_that_the_cpu_stores_in_fp32(hardware, street, tmp_path):
    paths, columns = dict(list(street.paths.items())[:3]), ["boxes", "vectors", "scales", "scene"]
    results, precision = [], "auto" if hardware.is_half else "fp32"
    specs = (
        EmbeddingSpec(device="cpu", precision="fp32"),
        EmbeddingSpec(device=hardware.device, precision=precision),
    )
    for decoders, spec in enumerate(specs):
        store = Store(str(tmp_path / str(decoders)))
        list(write_shards({store: spec.build()}, [paths], decoders))
        results.append(stored(store, paths, columns))
    reference, ours = results
    assert (unit(np.float32(ours.scene)) * unit(np.float32(reference.scene))).sum(axis=1).min() > 0.99
    is_same_box = (ours.boxes[:, :, None] == reference.boxes[:, None]).all(axis=3)
    cosines = unit(ours.dequantize()) @ unit(reference.dequantize()).mT
    assert is_same_box.any(axis=2).mean() > 0.5 and cosines[is_same_box].mean() > 0.99
