"""Progress of long work, on standard error: one changing line in a terminal, occasional lines in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    """Print to standard error, which leaves standard output to results."""
    print(message, file=sys.stderr, flush=True)


def track(
    items: Iterable[Item], description: str, total: int, size: Callable[[Item], int] = lambda _: 1
) -> Iterator[Item]:
    """`size` says how much of `total` an item stands for. Quick work shows nothing."""
    started = last_line = time.monotonic()
    interval, ending = (0.5, "\r") if sys.stderr.isatty() else (_SECONDS_BETWEEN_LINES, "\n")
    done = 0
    for item in items:
        yield item
        done += size(item)
        now = time.monotonic()
        if now - last_line >= interval:
            left = (now - started) * (total / done - 1)
            line = f"{description}: {done:,} of {total:,}, {left:.0f} s left"
            print(line.ljust(60) if ending == "\r" else line, end=ending, file=sys.stderr, flush=True)
            last_line = now


def counted(counts: Mapping[str, int]) -> str:
    """As in "3 duplicates, 1 unreadable"."""
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
