"""The ledger: every batch, pick, label and model of a fleet. Rows are only ever added.

It is one SQLite file beside copies of the images it names, so a change is whole or absent after a crash.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from talisman.errors import TalismanError

Row = dict[str, Any]
STATES = ("pending", "labeled", "empty", "rejected")

_VERSION = 1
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
CREATE INDEX IF NOT EXISTS labels_by_image ON labels (image_id);
PRAGMA user_version = {_VERSION};
COMMIT;
"""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@contextmanager
def open_ledger(folder: Path, *, write: bool = False) -> Iterator["Ledger"]:
    """One transaction: a reader sees one state throughout, and a writer's changes land together."""
    file = folder / "ledger.sqlite"
    if not file.exists() and any(folder.parent.glob("batches/*/picks.parquet")):
        raise TalismanError(f"{file} is missing, though batches were handed out. Restore it from a backup.")
    folder.mkdir(exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > _VERSION:
                raise TalismanError(
                    f"{file} has format version {version}, from a newer Talisman. Upgrade it."
                )
            if not version:
                database.executescript(_SCHEMA)
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield Ledger(database, folder)
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise TalismanError(
            f"Cannot use {file}: {error}. It is unchanged; fix that and run again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise TalismanError(f"{file} is damaged ({error}). Restore it from a backup.") from error


class Ledger:
    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self.folder = database, folder

    def _records(self, query: str, *values: Any) -> list[Row]:
        return [json.loads(record) for (record,) in self._database.execute(query, values)]

    def _insert(self, table: str, rows: Iterable[tuple[Any, ...]], conflict: str = "ABORT") -> None:
        """The last value of each row is its record."""
        for *keys, record in rows:
            marks = ", ".join("?" * (len(keys) + 1))
            self._database.execute(
                f"INSERT OR {conflict} INTO {table} VALUES ({marks})", (*keys, json.dumps(record))
            )

    def images(self) -> dict[str, Row]:
        """Rows of IMAGES, where `path` is where the image was found and `copy` the name of its copy."""
        return {image["image_id"]: image for image in self._records("SELECT record FROM images")}

    def copy_of(self, image: Row) -> Path:
        return self.folder / "images" / image["copy"]

    def states(self) -> dict[str, str]:
        states = {image_id: "pending" for (image_id,) in self._database.execute("SELECT image_id FROM picks")}
        return states | dict(self._database.execute("SELECT image_id, state FROM labels ORDER BY rowid"))

    def counts(self) -> dict[str, int]:
        counted = Counter(self.states().values())
        return {state: counted[state] for state in STATES}

    def labels(self) -> dict[str, Row]:
        """Each image's present label: its `state` and `boxes`, and where and when it came from."""
        return {
            label["image_id"]: label for label in self._records("SELECT record FROM labels ORDER BY rowid")
        }

    def history(self, image_id: str) -> list[Row]:
        return self._records("SELECT record FROM labels WHERE image_id = ? ORDER BY rowid", image_id)

    def prelabels(self, image_id: str) -> list[list[Row]]:
        """Each set of the model's boxes that was ever sent out with the image."""
        return [
            row["boxes"] for row in self._records("SELECT record FROM prelabels WHERE image_id = ?", image_id)
        ]

    def batches(self) -> list[Row]:
        return self._records("SELECT record FROM batches ORDER BY rowid")

    def picks(self, batch: str | None = None) -> list[Row]:
        return self._records("SELECT record FROM picks WHERE ?1 IS NULL OR batch = ?1 ORDER BY rowid", batch)

    def pick(self, image_id: str) -> Row | None:
        return next(iter(self._records("SELECT record FROM picks WHERE image_id = ?", image_id)), None)

    def models(self) -> list[Row]:
        return self._records("SELECT record FROM models ORDER BY rowid")

    def latest_model(self) -> str | None:
        """Its path in the workspace."""
        return next((model["path"] for model in self.models()[-1:]), None)

    def is_news(self, inputs: str, pool_ids: Iterable[str]) -> bool:
        """Whether a selection would see an image or a label that the last one did not."""
        last = self._records("SELECT record FROM nights ORDER BY rowid DESC LIMIT 1")
        query = "SELECT 1 FROM considered WHERE image_id = ?"
        considered = (self._database.execute(query, (image_id,)).fetchone() for image_id in pool_ids)
        return not last or last[0]["inputs"] != inputs or not all(considered)

    def add_night(self, inputs: str, pool_ids: Iterable[str]) -> None:
        self._insert("nights", [({"at": now(), "inputs": inputs},)])
        self._database.executemany(
            "INSERT OR IGNORE INTO considered VALUES (?)", ((each,) for each in pool_ids)
        )

    def add_images(self, images: Iterable[Row]) -> None:
        self._insert("images", ((image["image_id"], image) for image in images), "IGNORE")

    def add_batch(self, batch: Row, picks: Sequence[Row]) -> None:
        self._insert("batches", [(batch["id"], batch)])
        self._insert(
            "picks", ((pick["image_id"], batch["id"], {**pick, "batch": batch["id"]}) for pick in picks)
        )

    def add_label(self, label: Row) -> None:
        self._insert("labels", [(label["image_id"], label["state"], {**label, "at": now()})])

    def add_prelabels(self, boxes: Mapping[str, list[Row]]) -> None:
        self._insert(
            "prelabels", ((image_id, {"boxes": each}) for image_id, each in boxes.items() if each), "IGNORE"
        )

    def add_model(self, model: Row) -> None:
        self._insert("models", [({**model, "at": now()},)])
