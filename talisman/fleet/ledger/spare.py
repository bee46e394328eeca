"""A spare ledger inside the git directory, where no `git clean`, `stash` or `checkout` reaches.

Rows are only ever added, so whichever copy is behind is a prefix of the other, and gets the rest.
Images and models are hard links, which take no space.
"""

import errno
import shutil
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

from talisman.fleet.ledger.database import FILE_NAME, DamagedLedgerError, transaction
from talisman.fleet.ledger.rows import now
from talisman.support.errors import TalismanError
from talisman.support.files import PARTIAL_SUFFIX, replacing, write_text
from talisman.support.progress import say

# `considered` is left out: it is by far the largest, and without it the next night merely counts as news.
_TABLES = ("images", "batches", "picks", "labels", "prelabels", "models", "nights", "lost")
_FOLDERS = ("images", "models")


class _BehindError(TalismanError):
    """The spare has rows that the ledger lacks."""


def spare_of(folder: Path) -> Path | None:
    """Where the spare of that ledger belongs. None outside a git repository."""
    folder = folder.parent.resolve() / folder.name
    for root in folder.parents:
        git = root / ".git"
        if git.is_file():  # a worktree or submodule
            git = root / git.read_text().removeprefix("gitdir:").strip()
        if (git / "HEAD").is_file():
            return git / "talisman" / folder.relative_to(root)
    return None


def keep_in_step(folder: Path, *, wrote: bool = False, restore: bool = False) -> None:
    """Give the spare what only the ledger has. A ledger whose folder is gone is made again from the spare.

    One that is there but behind is an error unless told to `restore`: someone put it there, and may not be done.
    """
    spare = spare_of(folder)
    if not spare:
        return
    with transaction(folder / FILE_NAME) as ledger:  # a fault of the ledger's own is raised from here
        is_in_use = any(_lengths(ledger))
    if not is_in_use and not spare.exists():
        return
    try:
        if _is_damaged(spare):
            say(f"The spare ledger was damaged, and is made again. It is kept as {set_aside(spare)}")
        if wrote or not _are_level(folder, spare):
            _level(folder, spare, restore)
        for name in _FOLDERS:
            if restore or not (folder / name).exists():
                _link_missing(spare / name, folder / name)
        _fence_off(folder)
    except _BehindError:
        raise
    except (OSError, TalismanError) as error:
        if restore or not is_in_use:
            raise
        if wrote:  # the ledger itself is sound, and a reader need not be able to write here
            say(f"The ledger's spare in {spare} could not be brought up to date. {error}")


def _is_damaged(spare: Path) -> bool:
    try:
        with transaction(spare / FILE_NAME) as other:
            _is_prefix(other, other)
    except DamagedLedgerError:
        return True
    return False


def set_aside(path: Path) -> Path:
    """Rename a file or folder that is of no more use, but may hold what nothing else does."""
    return path.rename(path.with_name(f"{path.name}-until-{now().replace(':', '')}-{uuid.uuid4().hex[:4]}"))


def _are_level(folder: Path, spare: Path) -> bool:
    with transaction(spare / FILE_NAME) as other, transaction(folder / FILE_NAME) as ledger:
        return _is_prefix(other, ledger) and _is_prefix(ledger, other)


def _level(folder: Path, spare: Path, restore: bool) -> None:
    with transaction(spare / FILE_NAME, write=True) as other:  # this lock makes others wait their turn
        with transaction(folder / FILE_NAME) as ledger:
            if _is_prefix(other, ledger):
                for name in _FOLDERS:
                    _link_missing(folder / name, spare / name, across_disks=False)
                _append(ledger, other)
                return
            is_behind = _is_prefix(ledger, other)
        if is_behind and folder.exists() and not restore:
            raise _BehindError(
                f"{folder / FILE_NAME} is missing, empty or out of date. Nothing is lost: "
                f"run `talisman labels recover` to restore it from its spare in {spare}."
            )
        if is_behind:
            for name in _FOLDERS:
                _link_missing(spare / name, folder / name)
            with transaction(folder / FILE_NAME, write=True) as ledger:
                _append(other, ledger)
            say(f"{folder} is restored from its spare in {spare}")
            return
    say(
        f"{folder} was replaced by a ledger with another history. The earlier one is kept as {set_aside(spare)}"
    )
    _level(folder, spare, restore)


def _lengths(database: Connection) -> list[int]:
    return [database.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 0 for table in _TABLES]


def _is_prefix(shorter: Connection, longer: Connection) -> bool:
    """Judged by the last row of each table."""
    for table, length in zip(_TABLES, _lengths(shorter), strict=True):
        query = f"SELECT * FROM {table} WHERE rowid = {length}"
        if shorter.execute(query).fetchone() != longer.execute(query).fetchone():
            return False
    return True


def _append(source: Connection, target: Connection) -> None:
    for table, length in zip(_TABLES, _lengths(target), strict=True):
        rows = source.execute(f"SELECT rowid, * FROM {table} WHERE rowid > {length} ORDER BY rowid")
        columns = ["rowid", *(column[0] for column in rows.description[1:])]
        marks = ", ".join("?" * len(columns))
        target.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)


def _link_missing(source: Path, target: Path, across_disks: bool = True) -> None:
    """Without `across_disks`, a ledger that was put on a larger disk does not fill the repository's."""
    if not source.is_dir():
        return
    target.mkdir(parents=True, exist_ok=True)
    present = {file.name for file in target.iterdir()}
    for file in source.iterdir():
        if file.name in present or file.name.endswith(PARTIAL_SUFFIX) or not file.is_file():
            continue
        try:
            (target / file.name).hardlink_to(file)
        except OSError as error:  # some file systems have no hard links
            if error.errno == errno.EXDEV and not across_disks:
                return
            with replacing(target / file.name) as scratch:
                shutil.copyfile(file, scratch)


def _fence_off(folder: Path) -> None:
    """Make an ignored ledger an empty repository, which `git clean -xfd` and `git stash --all` pass over."""
    fence = folder / ".git"
    if (fence / "refs").is_dir() or not folder.is_dir():
        return
    with suppress(
        subprocess.CalledProcessError
    ):  # if it is not ignored, `git add` would stumble on the fence
        subprocess.run(
            ["git", "check-ignore", "--quiet", folder.name],
            cwd=folder.parent,
            check=True,
            capture_output=True,
        )
        write_text(fence / "HEAD", "ref: refs/heads/main\n")
        write_text(fence / "info/exclude", "*\n")
        for name in ("objects", "refs"):
            (fence / name).mkdir(exist_ok=True)
