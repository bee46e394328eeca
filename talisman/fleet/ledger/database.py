"""The ledger's SQLite file: its tables, and its format version."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from talisman.support.errors import TalismanError

FILE_NAME = "ledger.sqlite"
# Version 2 adds the table `lost`, and rows that a reader of version 1 would take wrongly: labels that are
# partial or taken back, and models that were not adopted. Rows of version 1 mean what they did.
VERSION = 2

_LOST = "lost (image_id TEXT PRIMARY KEY, batch TEXT NOT NULL)"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS images (image_id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS batches (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS picks (image_id TEXT PRIMARY KEY, batch TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS labels (image_id TEXT NOT NULL, state TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS prelabels (image_id TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (image_id, record));
CREATE TABLE IF NOT EXISTS models (record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS nights (record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS considered (image_id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {_LOST};
CREATE INDEX IF NOT EXISTS labels_by_image ON labels (image_id);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class DamagedLedgerError(TalismanError):
    """The file is not a whole SQLite database."""


def is_blank(file: Path) -> bool:
    """Whether the file is absent, or has not one byte."""
    return not file.exists() or not file.stat().st_size


@contextmanager
def transaction(file: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Only a writer makes the file or raises its version. To a reader, a blank file has empty tables."""
    if write:
        file.parent.mkdir(parents=True, exist_ok=True)
    place = ":memory:" if is_blank(file) and not write else file
    try:
        with closing(sqlite3.connect(place, timeout=600, isolation_level=None)) as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise TalismanError(
                    f"{file} has format version {version}, from a newer Talisman. Upgrade it."
                )
            if not version or (write and version < VERSION):
                database.executescript(_SCHEMA)
            elif version == 1:
                database.execute(f"CREATE TEMP TABLE {_LOST}")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
            database.execute("COMMIT")
    except sqlite3.IntegrityError:
        raise
    except sqlite3.OperationalError as error:
        raise TalismanError(
            f"Cannot use {file}: {error}. It is unchanged; fix that and run again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise DamagedLedgerError(
            f"{file} is damaged ({error}). Restore it from a backup, or run `talisman labels recover`."
        ) from error


def check(file: Path) -> None:
    """Read the whole file, and raise DamagedLedgerError if it is not sound."""
    with transaction(file) as database:
        if (finding := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(finding)
