"""Reading and searching tables of millions of rows without a second copy of them in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from talisman.support.parquet import check_version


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
