"""`picks.csv` keeps text as text, and is the user's once they have edited it."""

import csv

import pyarrow as pa
import pytest

from talisman.reporting.picks_files import write_picks
from talisman.search.picks import PICKS
from talisman.support.errors import TalismanError


def picks(*targets):
    rows = [{"rank": rank, "target": target, "gain": -0.5} for rank, target in enumerate(targets, start=1)]
    return pa.Table.from_pylist(rows, PICKS)


def test_no_cell_is_a_formula(tmp_path):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"]
    plain = ['a "b", c', "two\nlines", "a;=1", "é"]
    write_picks(tmp_path, picks(*risky, *plain))
    rows = list(csv.DictReader((tmp_path / "picks.csv").open(encoding="utf-8", newline="")))
    assert [row["target"] for row in rows] == [*(f"'{text}" for text in risky), *plain]
    assert list(rows[0]) == PICKS.names and (rows[0]["rank"], rows[0]["gain"]) == ("1", "-0.5")


def test_its_own_is_replaced_and_an_edited_one_is_not(tmp_path):
    write_picks(tmp_path, picks("bus"))
    write_picks(tmp_path, picks("car"))
    sheet, table = tmp_path / "picks.csv", (tmp_path / "picks.parquet").read_bytes()
    sheet.write_text(edited := sheet.read_text().replace("car", "car, checked"))
    with pytest.raises(TalismanError, match="edited since"):
        write_picks(tmp_path, picks("van"))
    assert "checked" in edited == sheet.read_text() and (tmp_path / "picks.parquet").read_bytes() == table
