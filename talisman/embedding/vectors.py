"""An embedder's vectors for any images: read from the store, and computed where it lacks them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from talisman.datasets.tables import Dataset, rows_by_image, xyxy_of
from talisman.embedding.spec import Embedder, EmbedderSpec
from talisman.embedding.store import Arrays, DamagedShardError, Store
from talisman.errors import TalismanError
from talisman.files import digest_values
from talisman.progress import say, track

SHARD_IMAGES = 128


def write_shard(embedder: Embedder, store: Store, paths: Mapping[str, str]) -> None:
    rows = list(embedder.embed(list(paths.values())))
    arrays = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise TalismanError(
            "The model's output is not finite. Check its weights, or set `precision` to fp32."
        )
    store.write(list(paths), arrays)


class Vectors:
    """`paths` always maps image ids to files. The model is loaded only if something is missing."""

    def __init__(self, spec: EmbedderSpec, store_root: str | Path, ray_address: str | None = None) -> None:
        self.spec, self._ray_address = spec, ray_address
        self.store = Store(f"{str(store_root).rstrip('/')}/{spec.fingerprint}")
        self._box_store = Store(f"{self.store.location}/boxes")

    @cached_property
    def _embedder(self) -> Embedder:
        return self.spec.build()

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        return self.store.index()

    def ensure(self, paths: Mapping[str, str]) -> int:
        """Embed the images that are not stored yet, and return how many those were."""
        missing = sorted(set(paths).difference(*self._index.values()))
        if not missing:
            return 0
        say(f"Embedding {len(missing):,} of {len(paths):,} images with {self.spec.name}")
        starts = range(0, len(missing), SHARD_IMAGES)
        shards = [{each: paths[each] for each in missing[start : start + SHARD_IMAGES]} for start in starts]
        if self._ray_address:
            from talisman.embedding.cluster import write_shards_on_ray

            write_shards_on_ray(self.spec, self.store, shards, self._ray_address)
        else:
            for shard in track(shards, "Shards", len(shards)):
                write_shard(self._embedder, self.store, shard)
        del self._index
        return len(missing)

    def gather(
        self, paths: Mapping[str, str], columns: Sequence[str], reduce: Callable[[Arrays], Arrays] = dict
    ) -> Arrays:
        """`reduce` of each shard, assembled in the order of `paths`. Only the results are held in memory."""
        place = {image_id: row for row, image_id in enumerate(paths)}
        gathered: Arrays = {}
        for ids, arrays in track(
            self._scan(paths, columns), "Scoring", len(paths), size=lambda shard: len(shard[0])
        ):
            rows = [place[image_id] for image_id in ids]
            for name, values in reduce(arrays).items():
                if name not in gathered:
                    gathered[name] = np.empty((len(paths), *values.shape[1:]), values.dtype)
                gathered[name][rows] = values
        return gathered

    def _scan(self, paths: Mapping[str, str], columns: Sequence[str]) -> Iterator[tuple[list[str], Arrays]]:
        """Each image once, a shard at a time, in no particular order."""
        remaining = dict(paths)
        for _attempt in range(len(paths) + 1):
            self.ensure(remaining)
            try:
                for ids, arrays in self.store.scan(self._index, remaining, columns):
                    yield ids, arrays
                    for image_id in ids:
                        del remaining[image_id]
            except DamagedShardError:
                del self._index
            else:
                return
        raise TalismanError(f"{self.store.location} damages whatever is written to it. Check its disk.")

    def of_boxes(self, dataset: Dataset) -> np.ndarray:
        """A vector for each row of `dataset.boxes`."""
        xyxy, image_ids = xyxy_of(dataset.boxes), dataset.boxes["image_id"].to_pylist()
        keys = [digest_values(*pair) for pair in zip(image_ids, xyxy.tolist(), strict=True)]
        known = self._box_store.lookup(keys, "vector")
        missing = {
            image_id: rows
            for image_id, rows in rows_by_image(dataset.boxes).items()
            if any(keys[row] not in known for row in rows)
        }
        if missing:
            paths = dataset.paths
            described = self._embedder.describe(
                [paths[each] for each in missing], [xyxy[rows] for rows in missing.values()]
            )
            new = {
                keys[row]: vector
                for rows, vectors in zip(
                    missing.values(), track(described, "Examples", len(missing)), strict=True
                )
                for row, vector in zip(rows, vectors, strict=True)
                if keys[row] not in known
            }
            self._box_store.write(list(new), {"vector": np.stack(list(new.values()))})
            known.update(new)
        return np.stack([known[key] for key in keys])
