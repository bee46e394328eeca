"""Locks that the operating system releases when their holder dies, so none is ever left to delete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from talisman.support.progress import say


@contextmanager
def locked(folder: Path, name: str) -> Iterator[None]:
    """Hold the lock of that name in a workspace or output folder, waiting for it if need be."""
    lock = FileLock(folder / ".talisman" / "locks" / name, is_singleton=True)  # so a holder can take it again
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another {name} in {folder} to finish")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
