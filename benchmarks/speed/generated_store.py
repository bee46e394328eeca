"""A large inbox with its embeddings already stored, made without running a model on it.

The files are tiny pictures of noise. Each one's vectors are a blend of two real images' and of noise with the
real vectors' covariance. So they have the real mean and covariance, some of the clusters, and no copies.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.measure import Bench
from benchmarks.support import FOLDERS
from talisman import Miner, read_dataset
from talisman.data.tables import Dataset
from talisman.embedding.regions import Regions, quantize
from talisman.embedding.shards import SHARD_IMAGES
from talisman.embedding.store import Store
from talisman.search.config import SelectionConfig
from talisman.support.files import digest, digest_values
from talisman.support.progress import track

_REAL_IMAGES = 1024
_SHARES = 0.75, 0.45, 0.485  # of the first image, the second and the noise; their squares sum to 1
_NOISE_ROWS = 2**15


class _Blender:
    def __init__(self, real: np.ndarray) -> None:
        """`real` is (images, vectors of each, d)."""
        mean, rng = real.mean(axis=(0, 1)), np.random.default_rng(0)
        flat = (real - mean).reshape(-1, len(mean))
        variances, axes = np.linalg.eigh(flat.T @ flat / len(flat))
        noise = (
            rng.standard_normal((_NOISE_ROWS, len(mean)), np.float32) @ (axes * variances.clip(0) ** 0.5).T
        )
        self._first, self._second = _SHARES[0] * (real - mean) + mean, _SHARES[1] * (real - mean)
        self._noise = _SHARES[2] * noise

    def blend(self, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        blended, count = self._first[first], self._first.shape[1]
        blended += self._second[second[:, None], rng.integers(count, size=(len(first), count))]
        blended += self._noise[rng.integers(_NOISE_ROWS, size=(len(first), count))]
        return blended


def real_dataset(bench: Bench, name: str) -> Dataset:
    """`voc` or `bdd`. Its embeddings are kept in the folder of that name, for all the benchmarks."""
    return read_dataset(bench.data / FOLDERS[name], bench.out / name / "scan.parquet").dataset


def generate(bench: Bench, inbox: Path, store: Path, count: int) -> None:
    """From VOC's images, for regions and for words. It resumes where it stopped."""
    images = real_dataset(bench, "voc").unlabeled().sort_by("image_id")[:_REAL_IMAGES]
    words, regions = Miner(images, bench.out / "voc").stores(SelectionConfig(words=True))
    columns = {words: ["scene"], regions: ["boxes", "count", "vectors", "scales", "scene"]}
    real = {Store(str(store / each.spec.fingerprint)): each.read(images, columns[each]) for each in columns}
    _fill(inbox, count, real)


def _fill(inbox: Path, count: int, real: Mapping[Store, Regions]) -> None:
    """`real` has, for each store to fill, the same real images' rows."""
    scenes = {store: _Blender(np.float32(rows.scene[:, None])) for store, rows in real.items()}
    regions = {store: _Blender(rows.dequantize()) for store, rows in real.items() if rows.vectors.size}
    starts = range(0, count, SHARD_IMAGES)
    for start in track(starts, "Generating shards", len(starts)):
        rng, size = np.random.default_rng(start), min(SHARD_IMAGES, count - start)
        contents = [b"P5 24 24 255\n" + rng.bytes(24 * 24) for _ in range(size)]
        ids, folder = list(map(digest, contents)), inbox / f"{start // 1000:04}"
        if not (folder / f"{start + size - 1}.pgm").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for number, content in enumerate(contents, start):
                (folder / f"{number}.pgm").write_bytes(content)
        first, second = rng.integers(len(next(iter(real.values())).scene), size=(2, size))
        for store, rows in real.items():
            if Path(store.location, f"{digest_values(*ids)}.parquet").exists():
                continue
            own = np.random.default_rng([start, rows.scene.shape[1]])
            arrays = {"scene": scenes[store].blend(first, second, own)[:, 0].astype(np.float16)}
            if store in regions:
                few = (slice(at, at + 4) for at in range(0, size, 4))  # which stay in the CPU's cache
                parts = [
                    quantize(torch.from_numpy(regions[store].blend(first[at], second[at], own))) for at in few
                ]
                arrays |= {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
                arrays |= {"boxes": rows.boxes[first], "count": rows.count[first]}
            store.write(ids, {name: arrays[name] for name in rows.columns()})
