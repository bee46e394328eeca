"""The ledger: every batch, pick, label and model of a fleet. Rows are only ever added.

It is one SQLite file beside copies of the images it names, so a change is whole or absent after a crash.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from talisman.errors import TalismanError
from talisman.labeling.rows import (
    STATES,
    Batch,
    KeptImage,
    Label,
    LabelBox,
    Model,
    Pick,
    Region,
    Row,
    State,
    now,
)

_Kind = TypeVar("_Kind", bound=Row)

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
    """The ledger within one transaction."""

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self.folder = database, folder

    def _records(self, query: str, *values: Any) -> list[dict[str, Any]]:
        return [json.loads(record) for (record,) in self._database.execute(query, values)]

    def _rows(self, kind: type[_Kind], query: str, *values: Any) -> list[_Kind]:
        return [kind.model_validate(record) for record in self._records(query, *values)]

    def _insert(self, table: str, rows: Iterable[tuple[Any, ...]], conflict: str = "ABORT") -> None:
        """The last value of each row is its record."""
        for *keys, record in rows:
            marks = ", ".join("?" * (len(keys) + 1))
            text = json.dumps(record, default=lambda row: row.model_dump(by_alias=True))
            self._database.execute(f"INSERT OR {conflict} INTO {table} VALUES ({marks})", (*keys, text))

    def images(self) -> dict[str, KeptImage]:
        """Every image that was picked or labelled, by id."""
        return {image.image_id: image for image in self._rows(KeptImage, "SELECT record FROM images")}

    def copy_of(self, image: KeptImage) -> Path:
        """Where the ledger's own copy of the image is."""
        return self.folder / "images" / image.copy_name

    def states(self) -> dict[str, State]:
        """Of every image that is no candidate any more. One that was never picked cannot be pending."""
        said = dict(self._database.execute("SELECT image_id, state FROM labels ORDER BY rowid"))
        picked: dict[str, State] = {
            image_id: "pending" for (image_id,) in self._database.execute("SELECT image_id FROM picks")
        }
        return picked | {image_id: state for image_id, state in said.items() if state != "pending"}

    def counts(self) -> dict[str, int]:
        """How many images are in each state."""
        counted = Counter(self.states().values())
        return {state: counted[state] for state in STATES}

    def _in_force(self) -> list[Label]:
        last = "SELECT max(rowid) FROM labels GROUP BY image_id"
        first = "SELECT min(rowid) FROM labels WHERE image_id = present.image_id"
        return self._rows(
            Label, f"SELECT record FROM labels present WHERE rowid IN ({last}) ORDER BY ({first})"
        )

    def labels(self) -> dict[str, Label]:
        """The label in force of each image that is labelled, empty or rejected."""
        return {label.image_id: label for label in self._in_force() if label.state != "pending"}

    def accepted(self) -> dict[str, Region | None]:
        """The pending picks that a person said yes to, each with its corrected region if one was given."""
        return {label.image_id: label.region for label in self._in_force() if label.accepted}

    def label(self, image_id: str) -> Label | None:
        """The image's label in force."""
        return next(reversed(self.history(image_id)), None)

    def history(self, image_id: str) -> list[Label]:
        """Every label that the image has had, oldest first."""
        return self._rows(Label, "SELECT record FROM labels WHERE image_id = ? ORDER BY rowid", image_id)

    def prelabels(self, image_id: str) -> list[list[LabelBox]]:
        """Each set of the model's boxes that was ever sent out with the image."""
        sent = self._records("SELECT record FROM prelabels WHERE image_id = ?", image_id)
        return [[LabelBox.model_validate(box) for box in each["boxes"]] for each in sent]

    def batches(self) -> list[Batch]:
        """Oldest first."""
        return self._rows(Batch, "SELECT record FROM batches ORDER BY rowid")

    def picks(self, batch: str | None = None) -> list[Pick]:
        """Of that batch, or of all, in the order they were picked."""
        return self._rows(
            Pick, "SELECT record FROM picks WHERE ?1 IS NULL OR batch = ?1 ORDER BY rowid", batch
        )

    def pick(self, image_id: str) -> Pick | None:
        """How the image was picked, if it was."""
        return next(iter(self._rows(Pick, "SELECT record FROM picks WHERE image_id = ?", image_id)), None)

    def models(self) -> list[Model]:
        """Adopted or not, oldest first."""
        return self._rows(Model, "SELECT record FROM models ORDER BY rowid")

    def latest_model(self) -> Model | None:
        """The one in use: the last that was adopted."""
        return next((model for model in reversed(self.models()) if model.adopted), None)

    def is_news(self, inputs: str, pool_ids: Iterable[str]) -> bool:
        """Whether a selection would see an image or a label that the last one did not."""
        last = self._records("SELECT record FROM nights ORDER BY rowid DESC LIMIT 1")
        query = "SELECT 1 FROM considered WHERE image_id = ?"
        considered = (self._database.execute(query, (image_id,)).fetchone() for image_id in pool_ids)
        return not last or last[0]["inputs"] != inputs or not all(considered)

    def add_night(self, inputs: str, pool_ids: Iterable[str]) -> None:
        """Note what a selection saw, for `is_news`."""
        self._insert("nights", [({"at": now(), "inputs": inputs},)])
        self._database.executemany(
            "INSERT OR IGNORE INTO considered VALUES (?)", ((each,) for each in pool_ids)
        )

    def add_images(self, images: Iterable[KeptImage]) -> None:
        """Note images whose copies are in place. `records.keep_images` does both."""
        self._insert("images", ((image.image_id, image) for image in images), "IGNORE")

    def add_batch(self, batch: Batch, picks: Sequence[Pick]) -> None:
        """Hand the picks out. An image can be picked only once."""
        self._insert("batches", [(batch.id, batch)])
        self._insert(
            "picks",
            ((pick.image_id, batch.id, pick.model_copy(update={"batch": batch.id})) for pick in picks),
        )

    def add_label(self, label: Label) -> None:
        """Put the label in force."""
        self._insert("labels", [(label.image_id, label.state, label)])

    def add_prelabels(self, boxes: Mapping[str, list[dict[str, Any]]]) -> None:
        """Note the model's boxes that go out with each image, to know them if they come back untouched."""
        self._insert(
            "prelabels", ((image_id, {"boxes": each}) for image_id, each in boxes.items() if each), "IGNORE"
        )

    def add_model(self, model: Model) -> None:
        """Note a trained model."""
        self._insert("models", [(model,)])
