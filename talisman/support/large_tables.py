"""Reading and searching tables of millions of rows without a second copy of them in memory."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from talisman.support.parquet import check_version

_FEW_ROWS = 4096
_ROWS_AT_ONCE = 2**15


class Finder:
    """`places_of` for a column that is asked often: after the first, a question does not read all of it."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column

    def places(self, values: pa.ChunkedArray) -> np.ndarray:
        """Where each value first stands in the column, or -1."""
        if len(self._column) <= _FEW_ROWS or not len(values):
            return places_of(values, self._column)
        (known, rows), asked = self._sorted, _hashes(values)
        order, nearest = np.argsort(asked), np.empty(len(asked), np.int64)  # in order, it stays in the cache
        nearest[order] = np.searchsorted(known, asked[order]).clip(max=len(known) - 1)
        is_found = known[nearest] == asked
        places = np.where(is_found, rows[nearest], -1)
        is_same = pc.equal(self._column.take(rows[nearest]), values).to_numpy()
        return places if is_same[is_found].all() else places_of(values, self._column)  # two share a hash

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        hashes, first_rows = np.unique(_hashes(self._column), return_index=True)
        return hashes, first_rows.astype(np.int32)


def _hashes(texts: pa.ChunkedArray) -> np.ndarray:
    """A uint64 for each. Arrow keeps no hash table between calls, and a dict of a million ids takes 150 MB."""
    hashes = np.zeros(len(texts), np.uint64)
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        part, own = texts[start : start + _ROWS_AT_ONCE], hashes[start : start + _ROWS_AT_ONCE]
        words = pc.max(pc.binary_length(part)).as_py() // 8 + 1
        padded = pc.ascii_rpad(part.combine_chunks(), 8 * words, "\0").buffers()[2]
        # Last word first, so that padding leaves the hash at zero.
        for word in np.frombuffer(padded, np.uint64, len(part) * words).reshape(-1, words).T[::-1]:
            own ^= word
            own *= np.uint64(0x9E3779B97F4A7C15)
            own ^= own >> np.uint64(32)
    return hashes


def places_of(values: pa.ChunkedArray, column: pa.ChunkedArray) -> np.ndarray:
    """Where each value first stands in the column, or -1."""
    if 4 * len(values) >= len(column):
        return pc.index_in(values, column).fill_null(-1).to_numpy()
    # Arrow makes a hash table of the second argument, which takes far more time and memory than probing one.
    places = pc.indices_nonzero(pc.is_in(column, values))
    return places.take(pc.index_in(values, column.take(places))).cast(pa.int32()).fill_null(-1).to_numpy()


def cached_parts(path: Path) -> Iterator[pa.Table]:
    """A cached table in up to 16 parts, as far as it can be read: nothing if it is absent."""
    try:
        with pq.ParquetFile(
            path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            check_version(file.schema_arrow, path)
            for batch in file.iter_batches(max(2**15, file.metadata.num_rows // 16 + 1), use_threads=False):
                yield pa.Table.from_batches([batch]).replace_schema_metadata(None)
    except (pa.ArrowException, OSError):
        return
