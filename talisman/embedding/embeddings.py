"""An encoder's embeddings for any images: read from the store, and computed where it lacks them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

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

    def __init__(
        self,
        spec: EmbeddingSpec,
        store_root: str | Path,
        ray_address: str | None = None,
        cache: Path | None = None,
    ) -> None:
        """`cache` is a local folder for the store's search index."""
        self.spec, self._ray_address = spec, ray_address
        self.store = Store(f"{str(store_root).rstrip('/')}/{spec.fingerprint}", cache)
        self._box_store = Store(f"{self.store.location}/boxes")
        self._singles: dict[str, np.ndarray] = {}

    @cached_property
    def encoder(self) -> Encoder:
        return self.spec.build()

    @cached_property
    def index(self) -> Index:
        return self.store.index()

    def stored(self, images: pa.Table) -> np.ndarray:
        """Which of the images the store has now. Another thread or process may be filling it."""
        self.index = self.store.index(self.index)
        return self.index.find(images["image_id"]) >= 0

    def ensure(self, images: pa.Table, on_shard: Callable[[int], None] = lambda _: None) -> int:
        """Embed the images that are not stored yet, and return how many those were.

        They go in the order of their ids. `on_shard` is told how many each finished shard holds.
        """
        missing = images.filter(self.index.find(images["image_id"]) < 0)
        missing = distinct(missing.filter(~self.stored(missing))) if missing.num_rows else missing
        if not missing.num_rows:
            return 0
        say(f"Embedding {missing.num_rows:,} of {images.num_rows:,} images with {self.spec.encoder}")
        starts = range(0, missing.num_rows, SHARD_IMAGES)
        shards = track(
            (paths_of(missing.slice(start, SHARD_IMAGES)) for start in starts), "Shards", len(starts)
        )
        if self._ray_address:
            write_shards_on_ray(self.spec, self.store, shards, self._ray_address)
            if not self.stored(missing).all():
                raise TalismanError(
                    f"Ray's workers wrote to their own {self.store.location}. "
                    "Set `store.location` to a shared folder or S3."
                )
        else:
            for shard in shards:
                write_shard(self.encoder, self.store, shard)
                on_shard(len(shard))
            self.index = self.store.index(self.index)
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

    def of_boxes(self, dataset: Dataset, isolated: bool = False) -> np.ndarray:
        """An embedding for each row of `dataset.boxes`. With `isolated`, of the box cut out of its image."""
        xyxy, image_ids = xyxy_of(dataset.boxes), dataset.boxes["image_id"].to_pylist()
        keys = [
            digest_values(*pair, *["isolated"] * isolated)
            for pair in zip(image_ids, xyxy.tolist(), strict=True)
        ]

        def describe(missing: list[int]) -> Iterator[tuple[int, np.ndarray]]:
            by_image, paths = rows_by_image(dataset.boxes.take(missing)), dataset.paths
            rows = [[missing[place] for place in places] for places in by_image.values()]
            method = getattr(self.encoder, "isolate" if isolated else "describe", self.encoder.describe)
            described = method([paths[each] for each in by_image], [xyxy[each] for each in rows])
            for each, vectors in zip(rows, track(described, "Examples", len(rows)), strict=True):
                yield from zip(each, vectors, strict=True)

        return self._kept(keys, describe)

    def of_words(self, phrases: Sequence[str]) -> np.ndarray:
        """An embedding for each phrase, if the encoder is one that reads."""

        def describe(missing: list[int]) -> Iterable[tuple[int, np.ndarray]]:
            encoder: Any = self.encoder
            return zip(missing, encoder.describe_words([phrases[each] for each in missing]), strict=True)

        return self._kept([digest_values("words", phrase) for phrase in phrases], describe)

    def _kept(
        self, keys: Sequence[str], compute: Callable[[list[int]], Iterable[tuple[int, np.ndarray]]]
    ) -> np.ndarray:
        """Single embeddings, from memory, else from the store, else as `compute` gives them for those places."""
        if absent := [key for key in keys if key not in self._singles]:
            self._singles |= self._box_store.lookup(absent, "vector")
        if missing := [place for place, key in enumerate(keys) if key not in self._singles]:
            new = {keys[place]: vector for place, vector in compute(missing)}
            self._box_store.write(list(new), {"vector": np.stack(list(new.values()))})
            self._singles |= new
        return np.stack([self._singles[key] for key in keys])
