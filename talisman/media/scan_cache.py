"""What is known of each file, in columns: as Python objects, a million files would take a gigabyte."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import among
from talisman.support.large_tables import cached_parts, places_of
from talisman.support.parquet import write_table

FILES = pa.schema([("path", pa.string()), ("size", pa.int64()), ("mtime_ns", pa.int64())])
_CACHE = pa.schema(
    [*FILES, ("digest", pa.string()), ("width", pa.int32()), ("height", pa.int32()), ("problem", pa.string())]
)
_READER = "reader_version"  # a last column of the cache
_DIGEST_LENGTH = 32


class Content(NamedTuple):
    """What one file holds."""

    digest: str | None  # None where the file's bytes could not be had
    width: int
    height: int
    problem: str | None


class Examined:
    """The `Content` of each row of `files`, a table of FILES. It starts with what `cache` knows."""

    def __init__(self, files: pa.Table, cache: Path | None, reader_version: int) -> None:
        self.files, self._cache, self._version = files, cache, reader_version
        self.digests = np.zeros(len(files), f"S{_DIGEST_LENGTH}")  # empty for a file not read yet
        self.sizes = np.zeros((2, len(files)), np.int32)
        self.problems: dict[int, str] = {}
        for known in self._cached():
            self._recall(known)

    def record(self, row: int, content: Content) -> None:
        """Of a file that has just been opened."""
        self.digests[row], self.sizes[:, row] = content.digest or "", (content.width, content.height)
        if content.problem:
            self.problems[row] = content.problem

    def table(self) -> pa.Table:
        """The files with their `digest`, `width` and `height`, which share this object's memory."""
        offsets = np.arange(0, self.digests.nbytes + 1, _DIGEST_LENGTH, dtype=np.int32)
        has_digest = np.packbits(self.digests != b"", bitorder="little")
        buffers = [pa.py_buffer(each) for each in (has_digest, offsets, self.digests)]
        digests = pa.Array.from_buffers(pa.string(), len(self.files), buffers)
        return pa.table([*self.files.columns, digests, *self.sizes], _CACHE.names[:-1])

    def save(self, forget_others: bool) -> None:
        """A file that could not be opened is left out: it may open next time with the same size and time."""
        if not self._cache:
            return
        problems = pa.array(map(self.problems.get, range(len(self.files))), pa.string(), size=len(self.files))
        table = self.table().append_column("problem", problems)
        tables = [table.filter(table["digest"].is_valid()) if table["digest"].null_count else table]
        for known in () if forget_others else self._cached():
            tables.append(known.filter(pc.invert(among(known["path"], self.files["path"]))))
        if count := sum(map(len, tables)):
            write_table(
                self._cache, pa.concat_tables(tables).append_column(_READER, pa.repeat(self._version, count))
            )

    def _recall(self, known: pa.Table) -> None:
        rows = places_of(known["path"], self.files["path"])
        known, rows = known.filter(rows >= 0), rows[rows >= 0]
        is_same = np.logical_and(
            *(known[name].to_numpy() == self.files[name].to_numpy()[rows] for name in ("size", "mtime_ns"))
        )
        known, rows = known.filter(is_same), rows[is_same]
        self.digests[rows] = known["digest"].to_numpy()
        self.sizes[:, rows] = known["width"].to_numpy(), known["height"].to_numpy()
        has_problem = known["problem"].is_valid().to_numpy()
        self.problems.update(
            zip(rows[has_problem].tolist(), known["problem"].drop_null().to_pylist(), strict=True)
        )

    def _cached(self) -> Iterator[pa.Table]:
        """As much of it as can be read, a part at a time."""
        for part in cached_parts(self._cache) if self._cache else ():
            is_current = _READER in part.column_names and part[_READER][0].as_py() == self._version
            known = part.select([name for name in part.column_names if name != _READER])
            if not known.schema.equals(_CACHE):
                return
            if not is_current:  # more files can be read now, and some TIFFs have another size
                is_tiff = pc.match_substring_regex(known["path"], r"\.tiff?$", ignore_case=True)
                known = known.filter(pc.and_(known["problem"].is_null(), pc.invert(is_tiff)))
            yield known
