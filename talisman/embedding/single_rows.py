"""Reading single rows of shards, without the rest of each.

Shards are not compressed and their values have a fixed size, so each row of a column is a run of bytes.
"""

import math
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from talisman.support.files import is_url, open_filesystem

Arrays = dict[str, np.ndarray]  # each with a row per image


class ShardMap(NamedTuple):
    """What a shard holds, and where in its file. The mappings are by column."""

    name: str
    image_ids: pa.Array
    offsets: Mapping[str, int]  # of the first row
    layout: Mapping[str, Any]  # a row's dtype and shape
    checksums: Mapping[str, np.ndarray]  # of each row, since Parquet's own cover whole pages

    @classmethod
    def of(cls, name: str, image_ids: pa.Array, arrays: Arrays, ends: Mapping[str, int]) -> "ShardMap":
        """`ends` are where the columns end in the file."""
        return cls(
            name,
            image_ids,
            {column: ends[column] - array.nbytes for column, array in arrays.items()},
            {column: [array.dtype.name, array.shape[1:]] for column, array in arrays.items()},
            {
                column: np.array([zlib.crc32(row.data) for row in array.reshape(len(array), -1)], np.uint32)
                for column, array in arrays.items()
            },
        )


def read_rows(location: str, rows: Sequence[tuple[ShardMap, int]], columns: Sequence[str]) -> Arrays | None:
    """Those rows of those shards of a store, or None if any is not what it was when its shard was mapped."""
    layout = rows[0][0].layout
    sizes = {name: np.dtype(layout[name][0]).itemsize * math.prod(layout[name][1]) for name in columns}
    runs = [
        (shard.name, shard.offsets[name] + row * size, size)
        for name, size in sizes.items()
        for shard, row in rows
    ]
    values = (_from_url if is_url(location) else _from_disk)(location, runs)
    expected = [shard.checksums[name][row] for name in sizes for shard, row in rows]
    if [zlib.crc32(value) for value in values] != expected:
        return None
    return {
        name: np.frombuffer(b"".join(values[start : start + len(rows)]), layout[name][0]).reshape(
            len(rows), *layout[name][1]
        )
        for name, start in zip(sizes, range(0, len(values), len(rows)), strict=True)
    }


def _from_disk(folder: str, runs: Sequence[tuple[str, int, int]]) -> list[bytes]:
    with ExitStack() as opened:
        files = {}
        for name in {name for name, _, _ in runs}:
            try:
                files[name] = os.open(f"{folder}/{name}", os.O_RDONLY)
            except OSError:
                return []
            opened.callback(os.close, files[name])
        if hasattr(os, "posix_fadvise"):  # the disk then fetches them side by side
            for name, offset, size in runs:
                os.posix_fadvise(files[name], offset, size, os.POSIX_FADV_WILLNEED)
        return [os.pread(files[name], size, offset) for name, offset, size in runs]


def _from_url(url: str, runs: Sequence[tuple[str, int, int]]) -> list[bytes]:
    filesystem, folder = open_filesystem(url)
    paths, starts, ends = zip(*((f"{folder}/{name}", at, at + size) for name, at, size in runs), strict=True)
    values = filesystem.cat_ranges(list(paths), list(starts), list(ends), on_error="return")
    return [value for value in values if isinstance(value, bytes)]
