"""An encoder's embeddings for any images: read from the store, and computed where it lacks them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import Dataset, distinct, paths_of, rows_by_image, rows_except, rows_of, xyxy_of
from talisman.embedding.regions import Regions
from talisman.embedding.shards import SHARD_IMAGES, write_shards, write_shards_on_ray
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
        self.spec, self.ray_address = spec, ray_address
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
        return self.ensure_all([self], images, on_shard)

    @staticmethod
    def ensure_all(
        stores: Sequence["Embeddings"], images: pa.Table, on_shard: Callable[[int], None] = lambda _: None
    ) -> int:
        """`ensure` in each, and the sum of what they return. An image that all lack is read and decoded once."""
        missing = [each._missing(images) for each in stores]
        common = missing[0]
        for others in missing[1:]:
            common = rows_of(common, others["image_id"])
        _embed(stores, common, len(images), on_shard)
        for embeddings, own in zip(stores, missing, strict=True):
            _embed([embeddings], rows_except(own, common["image_id"]), len(images), on_shard)
        return sum(map(len, missing))

    def _missing(self, images: pa.Table) -> pa.Table:
        missing = images.filter(self.index.find(images["image_id"]) < 0)
        return distinct(missing.filter(~self.stored(missing))) if missing.num_rows else missing

    def read(self, images: pa.Table, columns: Sequence[str]) -> Regions:
        """Those fields of the images' regions, all in memory."""
        arrays = self.gather(images, columns, lambda regions: [vars(regions)[name] for name in columns])
        return Regions(**dict(zip(columns, arrays, strict=True)))

    def score(self, images: pa.Table, columns: Sequence[str], reduce: Reduce) -> list[np.ndarray]:
        """`gather`, with shards reduced side by side on every core."""
        from talisman.accel.hardware import one_thread  # loads torch, which a full store does without

        self.ensure(images)
        threads = self.spec.hardware.threads
        with one_thread():
            return self.gather(images, columns, one_thread()(reduce), threads)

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


def _embed(stores: Sequence[Embeddings], images: pa.Table, of: int, on_shard: Callable[[int], None]) -> None:
    if not images.num_rows:
        return

    def shards() -> Iterator[dict[str, str]]:
        return (paths_of(images.slice(start, SHARD_IMAGES)) for start in range(0, len(images), SHARD_IMAGES))

    say(
        f"Embedding {len(images):,} of {of:,} images with {' and '.join(sorted(each.spec.encoder for each in stores))}"
    )
    if not (address := stores[0].ray_address):
        written = write_shards({each.store: each.encoder for each in stores}, shards())
        for count in track(written, "Embedding", len(images), size=lambda count: count):
            on_shard(count * len(stores))
    for each in stores:
        if address:
            write_shards_on_ray(
                each.spec, each.store, track(shards(), "Embedding", len(images), len), address
            )
        if not each.stored(images).all() and address:
            raise TalismanError(
                f"Ray's workers wrote to their own {each.store.location}. "
                "Set `store.location` to a shared folder or S3."
            )
