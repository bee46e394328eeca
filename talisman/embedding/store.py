"""The vector store: Parquet shards of region vectors, keyed by image id, on disk or on S3.

A store holds one folder per fingerprint. A shard is written whole or not at all, and never changed.
"""

import io
import posixpath
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from talisman.errors import TalismanError
from talisman.files import digest_values, is_url, open_filesystem, replacing
from talisman.parquet import check_version, versioned
from talisman.progress import say

Arrays = dict[str, np.ndarray]  # each with a row per image

_WITHOUT_FEATURES = ["image_id", "boxes", "probabilities", "count"]


class DamagedShardError(Exception):
    """Raised once the shard is removed, so that its images count as not embedded."""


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
            filesystem.pipe_file(path, content.getvalue())
        else:
            with replacing(Path(shard)) as scratch:
                scratch.write_bytes(content.getbuffer())

    def index(self) -> dict[str, list[str]]:
        """The image ids in each sound shard."""
        filesystem, folder = open_filesystem(self.location)
        try:
            names = [posixpath.basename(path) for path in filesystem.ls(folder, detail=False)]
        except FileNotFoundError:
            return {}
        except Exception as error:  # each storage client has errors of its own
            raise TalismanError(f"Cannot list the vector store {self.location}: {error}") from error
        index = {}
        for name in sorted(name for name in names if name.endswith(".parquet")):
            try:
                index[name] = self._read(name, ["image_id"])["image_id"].to_pylist()
            except DamagedShardError:
                continue
        return index

    def scan(
        self, index: dict[str, list[str]], image_ids: Collection[str], columns: Sequence[str]
    ) -> Iterator[tuple[list[str], Arrays]]:
        """The wanted images' arrays, a shard at a time and each image once, reading one shard ahead."""
        wanted, plan = set(image_ids), []
        for name, ids in index.items():
            if rows := [row for row, image_id in enumerate(ids) if image_id in wanted]:
                wanted.difference_update(ids)
                plan.append((name, rows))

        def load(name: str, rows: list[int]) -> tuple[list[str], Arrays]:
            table = self._read(name, list(columns))
            kept = slice(None) if len(rows) == table.num_rows else rows
            return [index[name][row] for row in rows], {each: _array(table, each)[kept] for each in columns}

        with ThreadPoolExecutor(1) as reader:
            ahead = [reader.submit(load, *step) for step in plan[:1]]
            for following in range(1, len(plan) + 1):
                ahead += [reader.submit(load, *step) for step in plan[following : following + 1]]
                yield ahead.pop(0).result()

    def lookup(self, keys: Collection[str], column: str) -> dict[str, np.ndarray]:
        """The values of those keys that a small store has. What a damaged shard held is simply absent."""
        found: dict[str, np.ndarray] = {}
        try:
            for ids, arrays in self.scan(self.index(), keys, [column]):
                found.update(zip(ids, arrays[column], strict=True))
        except DamagedShardError:
            return self.lookup(keys, column)
        return found

    def _read(self, name: str, columns: list[str]) -> pa.Table:
        shard = f"{self.location}/{name}"
        filesystem, path = open_filesystem(shard)
        try:
            with (
                filesystem.open(path, cache_type="none") if is_url(shard) else pa.memory_map(path) as source,
                pq.ParquetFile(source, page_checksum_verification=True) as file,
            ):
                check_version(file.schema_arrow, shard)
                if "vectors" in columns and file.schema_arrow.names == _WITHOUT_FEATURES:
                    raise TalismanError(
                        "This detector has one stage, and so no region features. Use the dinov2 "
                        "embedder with an SMI strategy; the detector can still supply its regions."
                    )
                table = file.read(columns, use_threads=False)
                table.select(columns).validate(full=True)
                return table
        except (pa.ArrowInvalid, OSError, KeyError) as error:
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
