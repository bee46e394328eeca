"""Picks as a table for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from talisman.annotations.handout import Row

_FORMULA_SIGNS = ("=", "+", "-", "@")


def picks_csv(rows: Iterable[Row], columns: Sequence[str]) -> str:
    """Text is quoted, and gets an apostrophe in front where a spreadsheet would run it as a formula."""
    text = io.StringIO()
    text.write(",".join(columns) + "\n")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_SIGNS) or value[:1] in ("\t", "\r")):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value
