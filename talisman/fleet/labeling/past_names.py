"""Which images the inbox's names stood for before: labels by such a name may be of an image that is gone."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.fleet.layout import FleetLayout
from talisman.support.errors import TalismanError
from talisman.support.parquet import read_table, write_table

_COLUMNS = pa.schema([("path", pa.string()), ("image_id", pa.string())])
_OVERWRITTEN = "overwritten.parquet"


def past_names(workspace: FleetLayout) -> pa.Table:
    """The `path` and `image_id` of the last night's candidates, and of earlier ones that were overwritten."""
    tables = [_COLUMNS.empty_table()]
    for name in (_OVERWRITTEN, "locations/inbox.parquet"):
        with suppress(FileNotFoundError, TalismanError):
            tables.append(read_table(workspace.cache / name, _COLUMNS.names).select(_COLUMNS.names))
    return pa.concat_tables(tables)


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
    past = past_names(workspace)
    present = images["image_id"].take(pc.index_in(past["path"], images["path"]))
    overwritten = past.filter(pc.not_equal(past["image_id"], present))
    # One earlier image is enough to put a name in doubt, however often a camera reuses it.
    firsts = pc.unique(pc.index_in(overwritten["path"], overwritten["path"]))
    write_table(workspace.cache / _OVERWRITTEN, overwritten.take(firsts))
