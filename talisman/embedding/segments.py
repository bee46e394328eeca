"""The index's files. A segment covers some shards, is written whole or not at all, and is never changed.

`NAME.codes` has the compressed vectors, a column after another. `NAME.parquet`, which is written last, has
a row for each image, and says where things are in the former and in the shards.
"""

import re
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.embedding.single_rows import ShardMap
from talisman.support.errors import TalismanError
from talisman.support.files import PARTIAL_SUFFIX, replacing
from talisman.support.parquet import read_notes, read_table, write_table

_OWN_NAME = re.compile(rf"\.?[0-9a-f]{{32}}(\.parquet|\.codes|{PARTIAL_SUFFIX})")

Read = Callable[[np.ndarray, int], np.ndarray]


class LostSegmentError(Exception):
    """Its file went, or was cut short, after the index was opened."""


@dataclass(frozen=True)
class Segment:
    """The compressed vectors of some shards' images, in the shards' order."""

    file: Path  # of the codes
    size: int  # in images
    shards: list[ShardMap]
    codebooks: str  # the digest of those that it was compressed with
    extents: Mapping[str, Sequence[int]]  # column -> the offset, length and checksum of its codes

    @contextmanager
    def reading(self, column: str) -> Iterator[Read]:
        """Yields a function that fills an array from the column's codes, from a given byte on."""

        def read(buffer: np.ndarray, start: int) -> np.ndarray:
            file.seek(self.extents[column][0] + start)
            if file.readinto(buffer.data) != buffer.nbytes:
                raise LostSegmentError(self.file)
            return buffer

        try:
            with self.file.open("rb", buffering=0) as file:
                yield read
        except FileNotFoundError as error:
            raise LostSegmentError(self.file) from error

    def is_sound(self) -> bool:
        """Reads all of its codes."""
        try:
            return all(self._checksum(column) == expected for column, (*_, expected) in self.extents.items())
        except LostSegmentError:
            return False

    def _checksum(self, column: str) -> int:
        buffer, length, checksum = np.empty(2**20, np.uint8), self.extents[column][1], 0
        with self.reading(column) as read:
            for start in range(0, length, len(buffer)):
                checksum = zlib.crc32(read(buffer[: length - start], start).data, checksum)
        return checksum


def write_segment(
    folder: Path, shards: Sequence[ShardMap], codebooks: str, codes: Mapping[str, np.ndarray]
) -> Segment:
    """`codes` are each column's bytes."""
    name, extents = uuid.uuid4().hex, {}
    with replacing(folder / f"{name}.codes") as scratch, scratch.open("wb") as file:
        for column, content in codes.items():
            extents[column] = file.tell(), file.write(content.data), zlib.crc32(content.data)
    layout = shards[0].layout
    table = pa.table(
        {
            "image_id": pa.concat_arrays([shard.image_ids for shard in shards]),
            **{column: np.concatenate([shard.checksums[column] for shard in shards]) for column in layout},
        }
    )
    listed = [[shard.name, len(shard.image_ids), shard.offsets] for shard in shards]
    notes = {"codebooks": codebooks, "extents": extents, "layout": layout, "shards": listed}
    write_table(folder / f"{name}.parquet", table, notes)
    return _segment(folder / f"{name}.parquet", table, notes)


def read_segments(folder: Path) -> Iterator[Segment]:
    """Those whose table can be read. The others' shards simply count as not indexed."""
    for file in sorted(folder.glob("*.parquet")):
        with suppress(TalismanError, OSError, pa.ArrowException, ValueError, LookupError, TypeError):
            yield _segment(file, read_table(file), read_notes(file))


def remove_other_segments(folder: Path, kept: Sequence[Segment]) -> None:
    """And what a kill left half written. Only the holder of the index's lock may call it."""
    names = {segment.file.stem for segment in kept}
    for file in sorted(folder.iterdir(), reverse=True):  # a table goes before its codes
        if _OWN_NAME.fullmatch(file.name) and file.stem not in names:
            file.unlink()


def _segment(file: Path, table: pa.Table, notes: Any) -> Segment:
    ids, layout = table["image_id"].combine_chunks(), notes["layout"]
    checksums, shards, start = {column: table[column].to_numpy() for column in layout}, [], 0
    for name, count, offsets in notes["shards"]:
        rows = slice(start, start := start + count)
        own = {column: values[rows] for column, values in checksums.items()}
        shards.append(ShardMap(name, ids[rows], offsets, layout, own))
    return Segment(file.with_suffix(".codes"), len(ids), shards, notes["codebooks"], notes["extents"])
