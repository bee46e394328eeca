"""The ledger: every batch, pick, label and model of a fleet. Rows are only ever added.

It is one SQLite file beside copies of the images it names, so a change is whole or absent after a crash.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from talisman.fleet.ledger import handed_out
from talisman.fleet.ledger.database import FILE_NAME, is_blank, transaction
from talisman.fleet.ledger.rows import (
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
from talisman.fleet.ledger.spare import keep_in_step
from talisman.support.errors import TalismanError

_Kind = TypeVar("_Kind", bound=Row)


@contextmanager
def open_ledger(folder: Path, *, write: bool = False, guarded: bool = True) -> Iterator["Ledger"]:
    """One transaction: a reader sees one state throughout, and a writer's changes land together.

    A `guarded` ledger has a spare, and is refused if it lacks rows of that, or picks that were handed out.
    Leave that off for one that users may delete in order to start afresh.
    """
    if guarded:
        _guard(folder)
    with transaction(folder / FILE_NAME, write=write) as database:
        ledger = Ledger(database, folder)
        yield ledger
        picks = ledger.handed_out() if guarded and database.total_changes else None
    if picks is not None:
        keep_in_step(folder, wrote=True)
        handed_out.extend_list(folder, picks)


def lost_picks(folder: Path, restore: bool = False) -> dict[str, str]:
    """Image id -> batch, of what was handed out and is in neither the ledger nor its spare."""
    if folder.is_symlink() and not folder.exists():
        raise TalismanError(
            f"{folder} links to {folder.readlink()}, which is not there. Mount or restore it."
        )
    keep_in_step(folder, restore=restore)
    # The ledger is read last: it is written first, so a night that is running cannot make it seem behind.
    signs = handed_out.listed(folder)
    signs = handed_out.published(folder, other_than=set(signs.values())) | signs
    if is_blank(folder / FILE_NAME):
        signs = dict.fromkeys(handed_out.copies(folder), "unknown") | signs
    with transaction(folder / FILE_NAME) as database:
        picks = Ledger(database, folder).handed_out()
    with suppress(OSError):  # a reader need not be able to write here
        handed_out.extend_list(folder, picks)
    return {image_id: batch for image_id, batch in signs.items() if image_id not in picks}


def _guard(folder: Path) -> None:
    if lost := lost_picks(folder):
        raise TalismanError(
            f"{folder / FILE_NAME} is missing, empty or out of date: it lacks {len(lost):,} images that were "
            f"handed out, and any labels of theirs. Restore it, with all of {folder.name}/, from a backup or "
            "from the workspace that this one was cloned from. To go on without them, run "
            "`talisman labels recover`."
        )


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

    def handed_out(self) -> dict[str, str]:
        """Image id -> batch, of every pick, with those whose other records were lost."""
        return dict(
            self._database.execute(
                "SELECT image_id, batch FROM lost UNION ALL SELECT image_id, batch FROM picks"
            )
        )

    def was_picked(self, image_id: str) -> bool:
        """Whether the image is among those of `handed_out`."""
        query = "SELECT 1 FROM picks WHERE image_id = ?1 UNION SELECT 1 FROM lost WHERE image_id = ?1"
        return bool(self._database.execute(query, (image_id,)).fetchone())

    def spent_ids(self) -> set[str]:
        """The images that must not be picked: those that were before, and those that have labels."""
        return {*self.handed_out(), *self.states()}

    def next_batch_id(self, night: date) -> str:
        """Batches are numbered through, lost ones too."""
        names = {*self.handed_out().values(), *(batch.id for batch in self.batches())}
        numbers = (name.rpartition("-")[2] for name in names)
        return f"{night}-{max((int(number) for number in numbers if number.isdecimal()), default=0) + 1:04d}"

    def counts(self) -> dict[str, int]:
        """How many images are in each state."""
        counted = Counter[str](self.states().values())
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

    def last_import(self) -> list[Label]:
        """The labels that the last import wrote, of the imports that were not undone."""
        undone, labels = set(), list[Label]()
        for (record,) in self._database.execute("SELECT record FROM labels ORDER BY rowid DESC"):
            label = Label.model_validate_json(record)
            if labels and label.import_id != labels[0].import_id:
                break
            if label.undoes:
                undone.add(label.undoes)
            elif label.import_id and label.import_id not in undone:
                labels.append(label)
        return labels[::-1]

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
        return not last or last[0]["inputs"] != inputs or not all(map(self.was_considered, pool_ids))

    def was_considered(self, image_id: str) -> bool:
        """Whether the image was a candidate in any selection."""
        return bool(
            self._database.execute("SELECT 1 FROM considered WHERE image_id = ?", (image_id,)).fetchone()
        )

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
        if repeated := self.spent_ids().intersection(pick.image_id for pick in picks):
            raise TalismanError(f"The image {min(repeated)} was picked or labelled before. Select again.")
        self._insert("batches", [(batch.id, batch)])
        self._insert(
            "picks",
            ((pick.image_id, batch.id, pick.model_copy(update={"batch": batch.id})) for pick in picks),
        )

    def add_lost(self, picks: Mapping[str, str]) -> None:
        """Note picks, as image id -> batch, of which nothing else is known any more."""
        self._database.executemany("INSERT OR IGNORE INTO lost VALUES (?, ?)", picks.items())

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
