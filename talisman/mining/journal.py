"""What a person did on the page, step by step: the targets, examples and answers of an `explore` folder.

Each step is one committed row of SQLite, so a kill loses none. Undo marks the last step as taken back.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, TypeAdapter

from talisman.media.walking import OWN_FOLDER_MARK
from talisman.support.errors import TalismanError

Row = dict[str, Any]
Box = tuple[float, float, float, float]  # xyxy, in pixels of the upright image

_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS steps (entries TEXT NOT NULL, undone INTEGER NOT NULL DEFAULT 0);
PRAGMA user_version = {_VERSION};
"""


class Sought(BaseModel):
    """A target. A later entry with the same id replaces it."""

    kind: Literal["target"] = "target"
    id: str
    name: str  # CLASS or CLASS@ATTRIBUTE=VALUE
    words: list[str] = []


class Example(BaseModel):
    """A box around an example of a target."""

    kind: Literal["example"] = "example"
    id: str
    target: str  # its id
    image: Row  # of IMAGES; its path is relative to the folder
    name: str  # of the file that it came from
    box: Box


class Answer(BaseModel):
    """Yes or no to a pick, or None to withdraw that."""

    kind: Literal["answer"] = "answer"
    image: Row  # of IMAGES
    verdict: Literal["yes", "no"] | None
    target: str | None  # its id
    pick: Row  # of PICKS
    box: Box | None = None  # as it was shown, or drawn
    is_drawn: bool = False


class Removal(BaseModel):
    """Of a target with its examples, or of one example. Answers stay."""

    kind: Literal["removal"] = "removal"
    id: str


Entry = Annotated[Sought | Example | Answer | Removal, Field(discriminator="kind")]
_STEP = TypeAdapter(list[Entry])


@dataclass
class Standing:
    """What the steps add up to. Each mapping is by id, oldest first."""

    targets: dict[str, Sought] = field(default_factory=dict)
    examples: dict[str, Example] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)
    steps: int = 0
    stale: set[str] = field(default_factory=set)  # answers from before their target's last words or example

    def apply(self, step: list[Entry]) -> None:
        """Take one more step."""
        self.steps += 1
        for entry in step:
            if isinstance(entry, Sought):
                if entry.id in self.targets and entry.words != self.targets[entry.id].words:
                    self._renew(entry.id)
                self.targets[entry.id] = entry
            elif isinstance(entry, Example):
                self.examples[entry.id] = entry
                self._renew(entry.target)
            elif isinstance(entry, Removal):
                self.targets.pop(entry.id, None)
                kept = (each for each in self.examples.values() if entry.id not in (each.id, each.target))
                self.examples = {each.id: each for each in kept}
            else:
                self.answers.pop(entry.image["image_id"], None)
                self.stale.discard(entry.image["image_id"])
                if entry.verdict:
                    self.answers[entry.image["image_id"]] = entry

    def _renew(self, target_id: str) -> None:
        self.stale |= {key for key, answer in self.answers.items() if answer.target == target_id}

    def fresh_verdicts(self, target_id: str) -> list[str | None]:
        """Those given since the target's words or examples were last added to, oldest first."""
        fresh = (answer for key, answer in self.answers.items() if key not in self.stale)
        return [answer.verdict for answer in fresh if answer.target == target_id]

    def answered(self, verdict: str) -> list[Answer]:
        """The yeses or the noes."""
        return [answer for answer in self.answers.values() if answer.verdict == verdict]


class Journal:
    """That of the folder `out`. Reading one that does not exist makes no file."""

    def __init__(self, out: Path) -> None:
        self.folder = out / "explore"
        self.file = self.folder / "journal.sqlite"

    @contextmanager
    def _open(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        if write:
            self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with closing(
                sqlite3.connect(self.file if write or self.file.exists() else ":memory:")
            ) as database:
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if version > _VERSION:
                    raise TalismanError(f"{self.file} is from a newer Talisman. Upgrade it.")
                if not version:
                    database.executescript(_SCHEMA)
                with database:
                    yield database
        except sqlite3.DatabaseError as error:
            raise TalismanError(f"Cannot use {self.file}: {error}. Fix that, or restore it.") from error

    @contextmanager
    def only_writer(self) -> Iterator[None]:
        """Refuse to go on while a page is open on the folder."""
        try:
            lock = FileLock(self.folder.parent / OWN_FOLDER_MARK / "locks" / "explore").acquire(
                blocking=False
            )
        except Timeout as error:
            raise TalismanError(
                f"`talisman explore` is running on {self.folder.parent}. Use its page, or stop it first."
            ) from error
        with lock:
            yield

    def standing(self) -> Standing:
        """From the steps that were not undone."""
        standing = Standing()
        with self._open() as database:
            for (entries,) in database.execute("SELECT entries FROM steps WHERE NOT undone ORDER BY rowid"):
                standing.apply(_STEP.validate_json(entries))
        return standing

    def add(self, step: list[Entry]) -> None:
        """It is on the disk when this returns."""
        with self._open(write=True) as database:
            database.execute("INSERT INTO steps (entries) VALUES (?)", (_STEP.dump_json(step).decode(),))

    def undo(self) -> list[Entry]:
        """Take back the last step, and return it. It is empty if there is none."""
        with self._open(write=True) as database:
            query = "SELECT rowid, entries FROM steps WHERE NOT undone ORDER BY rowid DESC LIMIT 1"
            if not (last := database.execute(query).fetchone()):
                return []
            database.execute("UPDATE steps SET undone = 1 WHERE rowid = ?", last[:1])
        return _STEP.validate_json(last[1])
