"""An encoder's embeddings for any images: read from the store, and computed where it lacks them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from talisman.data.tables import Dataset, distinct, paths_of, rows_by_image, xyxy_of
from talisman.embedding.regions import Regions
from talisman.embedding.shards import SHARD_IMAGES, write_shard, write_shards_on_ray
from talisman.embedding.spec import EmbeddingSpec, Encoder
from talisman.embedding.store import DamagedShardError, Index, Store
from talisman.support.errors import TalismanError
from talisman.support.files import digest_values
from talisman.support.progress import say, track

Reduce = Callable[[Regions], Sequence[np.ndarray]]  # to arrays with a row per image


class Embeddings:
    """`images` are always rows of IMAGES. The model is loaded only if something is missing."""

    def __init__(self, spec: EmbeddingSpec, store_root: str | Path, ray_address: str | None = None) -> None:
        self.spec, self._ray_address = spec, ray_address
        self.store = Store(f"{str(store_root).rstrip('/')}/{spec.fingerprint}")
        self._box_store = Store(f"{self.store.location}/boxes")

    @cached_property
    def _encoder(self) -> Encoder:
        return self.spec.build()

    @cached_property
    def index(self) -> Index:
        return self.store.index()

    def ensure(self, images: pa.Table) -> int:
        """Embed the images that are not stored yet, and return how many those were."""
        missing = distinct(images.filter(self.index.find(images["image_id"]) < 0))
        if not missing.num_rows:
            return 0
        say(f"Embedding {missing.num_rows:,} of {images.num_rows:,} images with {self.spec.encoder}")
        starts = range(0, missing.num_rows, SHARD_IMAGES)
        shards = track(
            (paths_of(missing.slice(start, SHARD_IMAGES)) for start in starts), "Shards", len(starts)
        )
        del self.index
        if self._ray_address:
            write_shards_on_ray(self.spec, self.store, shards, self._ray_address)
            if self.index.find(missing["image_id"]).min() < 0:
                raise TalismanError(
                    f"Ray's workers wrote to their own {self.store.location}. "
                    "Set `store.location` to a shared folder or S3."
                )
        else:
            for shard in shards:
                write_shard(self._encoder, self.store, shard)
        return missing.num_rows

    def read(self, images: pa.Table, columns: Sequence[str]) -> Regions:
        """Those fields of the images' regions, all in memory."""
        arrays = self.gather(images, columns, lambda regions: [vars(regions)[name] for name in columns])
        return Regions(**dict(zip(columns, arrays, strict=True)))

    def score(self, images: pa.Table, columns: Sequence[str], reduce: Reduce) -> list[np.ndarray]:
        """`gather`, with shards reduced side by side on every core."""
        self.ensure(images)
        with self.spec.hardware.one_thread_each() as threads:
            return self.gather(images, columns, reduce, threads)

    def gather(
        self, images: pa.Table, columns: Sequence[str], reduce: Reduce, threads: int = 1
    ) -> list[np.ndarray]:
        """`reduce` of each shard, assembled in the order of `images`. Only the results are held in memory."""
        gathered: list[np.ndarray] = []
        is_done = np.zeros(images.num_rows, bool)
        for _attempt in range(images.num_rows + 2):
            waiting = np.flatnonzero(~is_done)
            shards = self.store.scan(
                self.index,
                images["image_id"].take(waiting),
                columns,
                lambda arrays: reduce(Regions(**arrays)),
                threads,
            )
            try:
                for places, results in track(
                    shards, "Scoring", len(waiting), size=lambda shard: len(shard[0])
                ):
                    gathered = gathered or [
                        np.empty((len(images), *each.shape[1:]), each.dtype) for each in results
                    ]
                    for whole, part in zip(gathered, results, strict=True):
                        whole[waiting[places]] = part
                    is_done[waiting[places]] = True
            except DamagedShardError:
                del self.index
            if is_done.all():
                return gathered
            self.ensure(images)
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
            described = self._encoder.describe(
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
