"""Locks that the operating system releases when their holder dies, so none is ever left to delete."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from talisman.progress import say
from talisman.workspace.layout import Workspace


@contextmanager
def locked(workspace: Workspace, name: str) -> Iterator[None]:
    lock = FileLock(workspace.cache / "locks" / name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another {name} in {workspace.root} to finish")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
