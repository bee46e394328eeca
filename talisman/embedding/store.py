"""The vector store: Parquet shards of region vectors, keyed by image id, on disk or on S3.

A store holds one folder per fingerprint. A shard is written whole or not at all, and never changed.
"""

import io
import posixpath
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from talisman.support.errors import TalismanError
from talisman.support.files import digest_values, is_url, open_filesystem, replacing, storage_errors
from talisman.support.parquet import check_version, versioned
from talisman.support.progress import say

Arrays = dict[str, np.ndarray]  # each with a row per image


class DamagedShardError(Exception):
    """Raised once the shard is removed, so that its images count as not embedded."""


@dataclass(frozen=True)
class Index:
    """The ids of every shard, end to end."""

    shards: list[str]
    starts: np.ndarray  # of each shard among the ids, and then their end
    image_ids: pa.ChunkedArray

    def find(self, image_ids: pa.ChunkedArray) -> np.ndarray:
        """Where each stands among the stored ids, or -1."""
        return pc.index_in(image_ids, self.image_ids).fill_null(-1).to_numpy()

    def locate(self, image_ids: pa.ChunkedArray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each shard that has some of them, with their places in `image_ids` and their rows in the shard."""
        found = self.find(image_ids)
        order = np.argsort(found, kind="stable")
        groups = np.split(order, np.searchsorted(found[order], self.starts))[1:-1]
        for shard, start, places in zip(self.shards, self.starts, groups, strict=False):
            if len(places):
                yield shard, places, found[places] - start


@dataclass(frozen=True)
class Store:
    location: str  # the folder or URL of one fingerprint

    def write(self, image_ids: Sequence[str], arrays: Arrays) -> None:
        """Each image's array is one fixed-size binary value, which is read back without a copy."""
        columns, fields = [pa.array(image_ids, pa.string())], [pa.field("image_id", pa.string())]
        for name, array in arrays.items():
            kind = pa.binary(array[0].nbytes)
            layout = {"dtype": array.dtype.name, "shape": ",".join(map(str, array.shape[1:]))}
            fields.append(pa.field(name, kind, metadata=layout))
            columns.append(pa.Array.from_buffers(kind, len(array), [None, pa.py_buffer(array.tobytes())]))
        content = io.BytesIO()
        pq.write_table(
            versioned(pa.table(columns, schema=pa.schema(fields))),
            content,
            compression="none",  # vectors barely compress, and the scan would pay for it every night
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
        shard = f"{self.location}/{digest_values(*image_ids)}.parquet"
        if is_url(shard):
            filesystem, path = open_filesystem(shard)
            with storage_errors("write", shard):
                filesystem.pipe_file(path, content.getvalue())
        else:
            with replacing(Path(shard)) as scratch:
                scratch.write_bytes(content.getbuffer())

    def index(self) -> Index:
        """Of the sound shards."""
        filesystem, folder = open_filesystem(self.location)
        names = []
        with storage_errors("list the vector store", self.location), suppress(FileNotFoundError):
            names = [posixpath.basename(path) for path in filesystem.ls(folder, detail=False)]

        def ids_in(name: str) -> pa.Array:
            try:
                return self._read(name, ["image_id"])["image_id"].combine_chunks()
            except DamagedShardError:
                return pa.array([], pa.string())

        shards = sorted(name for name in names if name.endswith(".parquet"))
        ids = list(self._ahead(ids_in, shards))
        return Index(shards, np.cumsum([0, *map(len, ids)]), pa.chunked_array(ids, pa.string()))

    def scan(
        self,
        index: Index,
        image_ids: pa.ChunkedArray,
        columns: Sequence[str],
        reduce: Callable[[Arrays], Any] = dict,
        threads: int = 1,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """A shard at a time: the places in `image_ids` of the images that it has, and `reduce` of their arrays."""

        def load(located: tuple[str, np.ndarray, np.ndarray]) -> tuple[np.ndarray, Any]:
            name, places, rows = located
            table = self._read(name, list(columns))
            kept = slice(None) if np.array_equal(rows, np.arange(table.num_rows)) else rows
            return places, reduce({column: _array(table, column)[kept] for column in columns})

        return self._ahead(load, index.locate(image_ids), threads)

    def lookup(self, keys: Sequence[str], column: str) -> dict[str, np.ndarray]:
        """The values of those keys that a small store has. What a damaged shard held is simply absent."""
        found: dict[str, np.ndarray] = {}
        try:
            for places, arrays in self.scan(self.index(), pa.chunked_array([keys], pa.string()), [column]):
                found.update(zip((keys[place] for place in places), arrays[column], strict=True))
        except DamagedShardError:
            return self.lookup(keys, column)
        return found

    def _ahead(self, read: Callable[[Any], Any], shards: Iterable[Any], threads: int = 1) -> Iterator[Any]:
        """`map`, on `threads` threads, or on enough to hide a network's latency."""
        depth = 16 if is_url(self.location) else threads
        with ThreadPoolExecutor(depth) as readers:
            reading: deque[Future[Any]] = deque()
            for shard in shards:
                reading.append(readers.submit(read, shard))
                if len(reading) > depth:
                    yield reading.popleft().result()
            while reading:
                yield reading.popleft().result()

    def _read(self, name: str, columns: list[str]) -> pa.Table:
        shard = f"{self.location}/{name}"
        filesystem, path = open_filesystem(shard)
        try:
            with (
                storage_errors("read", shard, keep=(OSError, pa.ArrowException)),
                filesystem.open(path, cache_type="none") if is_url(shard) else pa.memory_map(path) as source,
                pq.ParquetFile(source, page_checksum_verification=True) as file,
            ):
                check_version(file.schema_arrow, shard)
                if absent := set(columns).difference(file.schema_arrow.names):
                    raise TalismanError(
                        f"{shard} has no {' or '.join(sorted(absent))}. A one-stage detector has no region "
                        "features: use the dinov2 embedder, for which it can still supply regions."
                    )
                table = file.read(columns, use_threads=False)
                table.select(columns).validate(full=True)
                return table
        except (pa.ArrowInvalid, OSError) as error:
            # Arrow's own complaints carry no errno. A failing disk or network is not a damaged shard.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            say(f"{shard} is damaged, so its images will be embedded again")
            filesystem.rm_file(path)
            raise DamagedShardError(shard) from error


def _array(table: pa.Table, name: str) -> np.ndarray:
    layout = table.schema.field(name).metadata
    column = table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks()
    shape = [int(size) for size in layout[b"shape"].split(b",") if size]
    flat = np.frombuffer(column.buffers()[1], layout[b"dtype"].decode(), len(column) * int(np.prod(shape)))
    return flat.reshape(len(column), *shape)
