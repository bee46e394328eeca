"""An index of a store: it estimates how every image of a large pool scores, from a sixth of the bytes.

Codes are read for each question, a segment at a time, so memory holds only a segment for each thread. All of
it can be made again from the store.
"""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import faiss
import numpy as np
import pyarrow as pa

from talisman.accel.hardware import one_thread
from talisman.embedding.codebooks import ImageCodebook, RegionCodebook, Whitening
from talisman.embedding.regions import Regions
from talisman.embedding.segments import Segment, read_segments, remove_other_segments, write_segment
from talisman.embedding.single_rows import Arrays
from talisman.embedding.store import Index, Store
from talisman.support.files import digest, replacing
from talisman.support.large_tables import Finder
from talisman.support.locks import locked
from talisman.support.progress import say, track

SEGMENT_IMAGES = 8192
_MOST_SMALL_SEGMENTS = 8  # each night adds one


class View(NamedTuple):
    """How a search sees one column of the store."""

    whitening: Whitening
    sample: np.ndarray  # float32 rows of the pool: (images, regions, d) or (images, d)


class SearchIndex:
    """Opening it brings it up to date for a pool. Its answers have a row for each of `image_ids`."""

    def __init__(
        self, store: Store, stored: Index, image_ids: pa.ChunkedArray, views: Mapping[str, View]
    ) -> None:
        """`stored` must have all of `image_ids`, and learns where their rows are. `views` are the columns to index."""
        assert store.index_folder
        self._store, self._folder, self._views = store, store.index_folder, views
        self._threads = min(16, faiss.omp_get_max_threads())
        with locked(self._folder, "indexing"):
            self._open_codebooks()
            self._segments = self._update(stored, image_ids)
        shards = [shard for segment in self._segments for shard in segment.shards]
        stored.maps.update({shard.name: shard for shard in shards})
        indexed = pa.concat_arrays([shard.image_ids for shard in shards])
        self._places = Finder(pa.chunked_array([indexed])).places(image_ids)
        self._starts = np.cumsum([0, *(segment.size for segment in self._segments)])
        self._translations = {
            column: (book.translation if isinstance(book, RegionCodebook) else book.length_ratio)(
                *views[column]
            )
            for column, book in self._books.items()
        }

    def best_cosines(self, column: str, directions: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
        """(images, k): about each image's best region's cosine with the (k, d) whitened directions.

        Up to a constant for each direction, and only for the images that `is_wanted` marks.
        """
        book, queries = self._books[column], np.float32(directions @ self._translations[column])
        wanted = np.zeros(self._starts[-1], bool)
        wanted[self._places[is_wanted]] = True

        def score(segment: Segment, rows: slice) -> np.ndarray:
            if not wanted[rows].any():
                return np.zeros((segment.size, len(directions)), np.float32)
            return book.best_regions(segment, column, queries, wanted[rows])

        return self._scan(score)

    def products(self, column: str, whitened: np.ndarray, plain: np.ndarray) -> np.ndarray:
        """(images, j + k): about `whiten(vector) @ whitened.T`, then `vector @ plain.T`, for (j, d) and (k, d)."""
        book, whitening = self._books[column], self._views[column].whitening
        before_whitening = np.float32(self._translations[column] * whitened @ whitening.matrix.T)
        multiply = book.multiplier(column, np.vstack([before_whitening, plain], dtype=np.float32))

        def score(segment: Segment, _rows: slice) -> np.ndarray:
            products, lengths = multiply(segment)
            products[:, : len(whitened)] -= before_whitening @ whitening.mean
            products[:, : len(whitened)] /= lengths[:, None]
            return products

        return self._scan(score)

    def _scan(self, score: Callable[[Segment, slice], np.ndarray]) -> np.ndarray:
        with self._side_by_side() as threads:
            parts = threads.map(
                one_thread()(score), self._segments, map(slice, self._starts, self._starts[1:])
            )
            return np.concatenate(list(parts)).take(self._places, axis=0)

    @contextmanager
    def _side_by_side(self) -> Iterator[ThreadPoolExecutor]:
        threads = ThreadPoolExecutor(self._threads)
        with one_thread():
            try:
                yield threads
            finally:
                threads.shutdown(cancel_futures=True)

    def _open_codebooks(self) -> None:
        """Fit them anew if they are lost or damaged, or the pool has drifted far from what they were fitted on."""
        file = self._folder / "codebooks.npz"
        kinds: dict[str, Any] = {
            column: RegionCodebook if view.sample.ndim == 3 else ImageCodebook
            for column, view in self._views.items()
        }

        def fidelities() -> np.ndarray:
            return np.array([book.fidelity(*self._views[column]) for column, book in self._books.items()])

        with suppress(FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError, KeyError):
            content = file.read_bytes()
            saved, self._digest = dict(np.load(io.BytesIO(content))), digest(content)
            self._books = {
                column: kind(*(saved[f"{column} {number}"] for number in range(saved[column])))
                for column, kind in kinds.items()
            }
            least = saved["fidelities"] * [kind.least_fidelity for kind in kinds.values()]
            if not (fidelities() < least).any():
                return
            say("The images have changed since the index was made, so it is made again")
        self._books = {column: kind.fit(*self._views[column]) for column, kind in kinds.items()}
        saved = {"fidelities": fidelities()}
        for column, book in self._books.items():
            saved[column] = len(book.arrays())
            saved |= {f"{column} {number}": array for number, array in enumerate(book.arrays())}
        with replacing(file) as scratch, scratch.open("wb") as output:
            np.savez(output, **saved)
        self._digest = digest(file.read_bytes())

    def _update(self, stored: Index, image_ids: pa.ChunkedArray) -> list[Segment]:
        """Keep the segments that are sound and mostly of use, and write new ones for the other shards."""
        sizes = dict(zip(stored.shards, np.diff(stored.starts).tolist(), strict=True))
        needed = {shard for shard, _, _ in stored.locate(image_ids)}

        def is_worth_keeping(segment: Segment) -> bool:
            still_stored = sum(sizes.get(shard.name, 0) for shard in segment.shards)
            return (
                segment.codebooks == self._digest and 2 * still_stored > segment.size and segment.is_sound()
            )

        with self._side_by_side() as threads:
            found = list(read_segments(self._folder))
            kept = [
                each for each, keep in zip(found, threads.map(is_worth_keeping, found), strict=True) if keep
            ]
            if sum(2 * segment.size < SEGMENT_IMAGES for segment in kept) > _MOST_SMALL_SEGMENTS:
                kept = [segment for segment in kept if 2 * segment.size >= SEGMENT_IMAGES]
            remove_other_segments(self._folder, kept)
            new = sorted(needed.difference(shard.name for segment in kept for shard in segment.shards))
            groups = list(_groups(new, sizes))
            written = threads.map(one_thread()(self._write), groups)
            total = sum(sizes[name] for name in new)
            return [*kept, *track(written, "Indexing", total, lambda segment: segment.size)]

    def _write(self, names: Sequence[str]) -> Segment:
        shards, arrays = zip(*map(self._store.read_mapped, names), strict=True)
        codes = {
            column: book.encode(partial(_floats, arrays, column)) for column, book in self._books.items()
        }
        return write_segment(self._folder, shards, self._digest, codes)


def _groups(names: Sequence[str], sizes: Mapping[str, int]) -> Iterator[list[str]]:
    group, images = [], 0
    for name in names:
        group.append(name)
        images += sizes[name]
        if images >= SEGMENT_IMAGES or name == names[-1]:
            yield group
            group, images = [], 0


def _floats(shards: Sequence[Arrays], column: str) -> Iterator[np.ndarray]:
    for arrays in shards:
        yield Regions(**arrays).dequantize() if column == "vectors" else arrays[column].astype(np.float32)
