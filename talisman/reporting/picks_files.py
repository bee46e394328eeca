"""`picks.parquet`, with its twin for spreadsheets."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from talisman.annotations.formats.picks_csv import picks_csv
from talisman.support.files import replacing
from talisman.support.own_files import not_own, refuse_to_replace
from talisman.support.parquet import read_table, write_table


def _as_csv(picks: pa.Table) -> bytes:
    return picks_csv(picks.to_pylist(), picks.column_names).encode()


def refuse_to_replace_picks(folder: Path) -> None:
    """A `picks.csv` is Talisman's for as long as it says what the `picks.parquet` beside it does, to the byte."""
    table, sheet = folder / "picks.parquet", folder / "picks.csv"
    refuse_to_replace(table)
    if sheet.is_symlink() or (
        sheet.exists() and not (table.exists() and sheet.read_bytes() == _as_csv(read_table(table)))
    ):
        raise not_own(sheet, "which it did not write or which was edited since")


def write_picks(folder: Path, picks: pa.Table, notes: Any = None) -> None:
    """Write both files. `notes` are those of `write_table`."""
    refuse_to_replace_picks(folder)
    (folder / "picks.csv").unlink(missing_ok=True)  # so that a kill between the two leaves no stale twin
    write_table(folder / "picks.parquet", picks, notes)
    with replacing(folder / "picks.csv") as scratch:
        scratch.write_bytes(_as_csv(picks))
