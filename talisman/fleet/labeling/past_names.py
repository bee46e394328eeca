"""Which images the inbox's names stood for before: labels by such a name may be of an image that is gone."""

from contextlib import suppress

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


def note_overwritten(workspace: FleetLayout, images: pa.Table) -> None:
    """Call it with the inbox's images, before the catalog forgets the last night's."""
    past = past_names(workspace)
    present = images["image_id"].take(pc.index_in(past["path"], images["path"]))
    overwritten = past.filter(pc.not_equal(past["image_id"], present))
    # One earlier image is enough to put a name in doubt, however often a camera reuses it.
    firsts = pc.unique(pc.index_in(overwritten["path"], overwritten["path"]))
    write_table(workspace.cache / _OVERWRITTEN, overwritten.take(firsts))
