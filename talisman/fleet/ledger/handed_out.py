"""What shows, outside the ledger, that images were handed out: it tells when the ledger has lost picks.

The list beside the ledger is meant for git, so that a clone, which has no ledger, knows that it has none.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from talisman.support.errors import TalismanError
from talisman.support.parquet import read_table

_HEADING = (
    "# Each image that Talisman handed out, and its batch. Commit this: no clone then repeats a pick.\n"
)
_LINE = re.compile(r"^([0-9a-f]{32}) (\S+)\s*?$", re.MULTILINE)


def list_of(folder: Path) -> Path:
    """The list that belongs to the ledger in `folder`."""
    return folder.with_name(f"{folder.name}-picks.txt")


def listed(folder: Path) -> dict[str, str]:
    """Image id -> batch. Other lines, such as the marks of a merge conflict, mean nothing."""
    file = list_of(folder)
    return dict(_LINE.findall(file.read_text("utf-8-sig", "replace"))) if file.exists() else {}


def published(folder: Path, other_than: Collection[str]) -> dict[str, str]:
    """Image id -> batch, from the batch folders beside the ledger."""
    picks = {}
    for file in sorted(folder.parent.glob("batches/*/picks.parquet")):
        if file.parent.name not in other_than:
            with suppress(TalismanError):
                image_ids = read_table(file, ["image_id"])["image_id"].to_pylist()
                picks.update(dict.fromkeys(image_ids, file.parent.name))
    return picks


def copies(folder: Path) -> dict[str, Path]:
    """Image id -> the ledger's copy."""
    return {file.name[:32]: file for file in sorted(folder.glob("images/" + "[0-9a-f]" * 32 + "*"))}


def extend_list(folder: Path, picks: Mapping[str, str]) -> None:
    """Add the picks, as image id -> batch, that the list lacks."""
    present = listed(folder)
    lines = [f"{image_id} {batch}\n" for image_id, batch in picks.items() if image_id not in present]
    if lines:
        with list_of(folder).open("a", encoding="utf-8") as file:
            file.write("".join(["\n" if file.tell() else _HEADING, *lines]))
