"""Which images the inbox's names stood for before: labels by such a name may be of an image that is gone."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.fleet.layout import FleetLayout
from talisman.support.large_tables import cached_parts, places_of
from talisman.support.parquet import read_table, write_table

_COLUMNS = pa.schema([("path", pa.string()), ("image_id", pa.string())])
_OVERWRITTEN = "overwritten.parquet"


def past_names(workspace: FleetLayout) -> pa.Table:
    """The `path` and `image_id` of the last night's candidates, and of earlier ones that were overwritten."""
    return pa.concat_tables(_past_parts(workspace))


def _past_parts(workspace: FleetLayout) -> Iterator[pa.Table]:
    yield _COLUMNS.empty_table()
    for name in (_OVERWRITTEN, "locations/inbox.parquet"):
        yield from (part.select(_COLUMNS.names) for part in cached_parts(workspace.cache / name))


def inbox_files(workspace: FleetLayout) -> list[tuple[str, str]]:
    """Every (path, image id) that the inbox had at its last scan, duplicates too, or had before."""
    past = past_names(workspace)
    files = list(zip(past["path"].to_pylist(), past["image_id"].to_pylist(), strict=True))
    return [*files, *zip(*columns_of(workspace.cache / "inbox.parquet", "path", "digest"), strict=True)]


def columns_of(file: Path, *names: str) -> list[list[str]]:
    """Of a Parquet file. They are empty if no night has written it yet."""
    try:
        table = read_table(file, list(names))
    except FileNotFoundError:
        return [[] for _ in names]
    return [table[name].to_pylist() for name in names]


def note_overwritten(workspace: FleetLayout, images: pa.Table) -> None:
    """Call it with the inbox's images, before the catalog forgets the last night's."""

    def changed(past: pa.Table) -> pa.Table:
        rows = places_of(past["path"], images["path"])
        return past.filter(
            pc.not_equal(past["image_id"], images["image_id"].take(pa.array(rows, mask=rows < 0)))
        )

    overwritten = pa.concat_tables(map(changed, _past_parts(workspace)))
    # One earlier image is enough to put a name in doubt, however often a camera reuses it.
    firsts = pc.unique(pc.index_in(overwritten["path"], overwritten["path"]))
    write_table(workspace.cache / _OVERWRITTEN, overwritten.take(firsts))
