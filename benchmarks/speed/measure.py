"""Timing things, each side of a comparison in a fresh process of its own."""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    result: Any = None


@dataclass(frozen=True)
class Row:
    work: str
    ours: Timing
    peer: str
    theirs: Timing
    note: str = ""


def timed(work: Callable[[], Any]) -> Timing:
    started = time.perf_counter()
    result = work()
    return Timing(
        time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, result
    )


def isolated(function: Callable[..., Timing], *arguments: Any) -> Timing:
    """Neither side then inherits the other's allocator settings, caches or peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
