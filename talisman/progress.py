"""Progress of long work, on standard error: a bar in a terminal, occasional lines in a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    if sys.stderr.isatty():
        from rich import console, progress

        screen = console.Console(stderr=True)
        yield from progress.track(items, description, total=total, console=screen, transient=True)
        return
    started = last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - last_line >= _SECONDS_BETWEEN_LINES:
            say(f"{description}: {done:,} of {total:,}, {(now - started) * (total / done - 1):.0f} s left")
            last_line = now
