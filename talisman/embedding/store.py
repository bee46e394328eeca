"""The vector store: Parquet shards of region vectors, keyed by image id, on disk or on S3.

A store holds one folder per fingerprint. A shard is written whole or not at all, and never changed.
"""

import io
import posixpath
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from talisman.embedding.segments import read_segments, remove_other_segments
from talisman.embedding.single_rows import Arrays, ShardMap, read_rows
from talisman.support.errors import TalismanError
from talisman.support.files import digest_values, is_url, open_filesystem, replacing, storage_errors
from talisman.support.large_tables import Finder
from talisman.support.locks import locked
from talisman.support.parquet import check_version, versioned
from talisman.support.progress import say

_INDEX_FORMAT = 2  # part of its folder's name, so that another version's index is neither read nor harmed
_SINGLE_ROWS_AT_ONCE = 64

Located = tuple[str, np.ndarray, np.ndarray]  # a shard, places among the ids asked for, and its rows for them


class DamagedShardError(Exception):
    """Raised once the shard is removed, so that its images count as not embedded."""


@dataclass(frozen=True)
class Index:
    """The ids of every shard, end to end."""

    shards: list[str]
    starts: np.ndarray  # of each shard among the ids, and then their end
    image_ids: pa.ChunkedArray
    maps: dict[str, ShardMap] = field(default_factory=dict)  # of the shards whose rows can be read singly

    def find(self, image_ids: pa.ChunkedArray) -> np.ndarray:
        """Where each stands among the stored ids, or -1."""
        return self._finder.places(image_ids)

    def locate(self, image_ids: pa.ChunkedArray) -> Iterator[Located]:
        """Each shard that has some of them, with their places in `image_ids` and their rows in the shard."""
        found = self.find(image_ids)
        order = np.argsort(found, kind="stable")
        bounds = np.searchsorted(found[order], self.starts)
        for shard in np.flatnonzero(np.diff(bounds)):
            places = order[bounds[shard] : bounds[shard + 1]]
            yield self.shards[shard], places, found[places] - self.starts[shard]

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.image_ids)


@dataclass(frozen=True)
class Store:
    location: str  # the folder or URL of one fingerprint
    cache: Path | None = None  # a local folder, in which a search of a large pool may keep an index

    @property
    def index_folder(self) -> Path | None:
        """A shard's name and content follow from its images, so an index serves wherever the store is."""
        return self.cache and self.cache / f"index-{_INDEX_FORMAT}" / posixpath.basename(self.location)

    def remove_index(self) -> None:
        """A search makes it again if need be."""
        if self.index_folder and self.index_folder.exists():
            with locked(self.index_folder, "indexing"):
                remove_other_segments(self.index_folder, kept=[])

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
            data_page_size=2**30,  # no page header comes between two rows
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

    def index(self, earlier: Index | None = None) -> Index:
        """Of the sound shards. Those that an `earlier` index or the search index knows are not opened."""
        filesystem, folder = open_filesystem(self.location)
        names = []
        with storage_errors("list the vector store", self.location), suppress(FileNotFoundError):
            names = [posixpath.basename(path) for path in filesystem.ls(folder, detail=False)]
        shards = sorted(name for name in names if name.endswith(".parquet"))
        if earlier and earlier.shards == shards and np.diff(earlier.starts).all():
            return earlier

        def ids_in(name: str) -> pa.Array:
            try:
                return self._read(name, ["image_id"])["image_id"].combine_chunks()
            except DamagedShardError:
                return pa.array([], pa.string())

        maps = earlier.maps if earlier else self._maps()
        known = {name: shard.image_ids for name, shard in maps.items()}
        if earlier:
            extents = zip(earlier.shards, earlier.starts, earlier.starts[1:], strict=False)
            known |= {
                name: earlier.image_ids.chunk(0)[start:end] for name, start, end in extents if end > start
            }
        unknown = [name for name in shards if name not in known]
        known.update(zip(unknown, self._ahead(ids_in, unknown), strict=True))
        ids = [known[name] for name in shards]
        joined = pa.chunked_array([pa.concat_arrays(ids)] if ids else [], pa.string())
        return Index(shards, np.cumsum([0, *map(len, ids)]), joined, maps)

    def _maps(self) -> dict[str, ShardMap]:
        segments = read_segments(self.index_folder) if self.index_folder else ()
        return {shard.name: shard for segment in segments for shard in segment.shards}

    def scan(
        self,
        index: Index,
        image_ids: pa.ChunkedArray,
        columns: Sequence[str],
        reduce: Callable[[Arrays], Any] = dict,
        threads: int = 1,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """A batch at a time: the places in `image_ids` of its images, and `reduce` of their arrays."""

        def whole(name: str, rows: np.ndarray) -> Arrays:
            table = self._read(name, list(columns))
            kept = slice(None) if np.array_equal(rows, np.arange(table.num_rows)) else rows
            return {column: _array(table, column)[kept] for column in columns}

        def load(batch: list[Located]) -> tuple[np.ndarray, Any]:
            arrays = None
            if _is_sparse(batch[0], index.maps, columns):
                singles = [(index.maps[name], row) for name, _, rows in batch for row in rows.tolist()]
                arrays = read_rows(self.location, singles, columns)
            if arrays is None:  # reading whole shards also finds out which is damaged
                arrays = _joined([whole(name, rows) for name, _, rows in batch])
            return np.concatenate([places for _, places, _ in batch]), reduce(arrays)

        return self._ahead(load, _batches(index, image_ids, columns), threads)

    def read_mapped(self, name: str) -> tuple[ShardMap, Arrays]:
        """All of a shard, and where each row is in its file."""
        with self._opened(name) as file:
            table, group = _checked(file, file.schema_arrow.names), file.metadata.row_group(0)
        chunks = map(group.column, range(group.num_columns))
        ends = {each.path_in_schema: each.data_page_offset + each.total_compressed_size for each in chunks}
        arrays = {column: _array(table, column) for column in table.column_names[1:]}
        return ShardMap.of(name, table["image_id"].combine_chunks(), arrays, ends), arrays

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
        with self._opened(name) as file:
            if absent := set(columns).difference(file.schema_arrow.names):
                raise TalismanError(
                    f"{self.location}/{name} has no {' or '.join(sorted(absent))}. A one-stage detector has no "
                    "region features: use the dinov2 embedder, for which it can still supply regions."
                )
            return _checked(file, columns)

    @contextmanager
    def _opened(self, name: str) -> Iterator[pq.ParquetFile]:
        shard = f"{self.location}/{name}"
        filesystem, path = open_filesystem(shard)
        try:
            with (
                storage_errors("read", shard, keep=(OSError, pa.ArrowException)),
                filesystem.open(path, cache_type="none") if is_url(shard) else pa.memory_map(path) as source,
                pq.ParquetFile(source, page_checksum_verification=True) as file,
            ):
                check_version(file.schema_arrow, shard)
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            # Arrow's own complaints carry no errno. A failing disk or network is not a damaged shard.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            say(f"{shard} is damaged, so its images will be embedded again")
            filesystem.rm_file(path)
            raise DamagedShardError(shard) from error


def _is_sparse(located: Located, maps: Mapping[str, ShardMap], columns: Sequence[str]) -> bool:
    """Whether those rows of a shard are better read singly."""
    shard = maps.get(located[0])
    return bool(shard and 4 * len(located[2]) <= len(shard.image_ids) and shard.offsets.keys() >= {*columns})


def _batches(index: Index, image_ids: pa.ChunkedArray, columns: Sequence[str]) -> Iterator[list[Located]]:
    """A shard that is read whole is a batch. Single rows of many shards share one."""
    singles, count = [], 0
    for located in index.locate(image_ids):
        if not _is_sparse(located, index.maps, columns):
            yield [located]
            continue
        singles.append(located)
        if (count := count + len(located[2])) >= _SINGLE_ROWS_AT_ONCE:
            yield singles
            singles, count = [], 0
    if singles:
        yield singles


def _joined(parts: list[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _checked(file: pq.ParquetFile, columns: list[str]) -> pa.Table:
    table = file.read(columns, use_threads=False)
    table.select(columns).validate(full=True)
    return table


def _array(table: pa.Table, name: str) -> np.ndarray:
    layout = table.schema.field(name).metadata
    column = table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks()
    shape = [int(size) for size in layout[b"shape"].split(b",") if size]
    flat = np.frombuffer(column.buffers()[1], layout[b"dtype"].decode(), len(column) * int(np.prod(shape)))
    return flat.reshape(len(column), *shape)
