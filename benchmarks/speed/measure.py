"""Timing things, each in a fresh process of its own. Memory is read from Linux's /proc."""

import multiprocessing
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.support import BIN, run


@dataclass(frozen=True)
class Bench:
    data: Path  # holds VOCdevkit/ and bdd100k/
    out: Path  # the benchmarks share it, and large inputs are kept there
    scratch: Path
    stored_images: int  # in the large fleet

    @property
    def street_images(self) -> list[str]:
        return sorted(map(str, self.data.glob("bdd100k/images/100k/train/*.jpg")))


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float  # of the largest process
    result: Any = None


@dataclass(frozen=True)
class Row:
    work: str
    ours: Timing | None
    peer: str = ""
    theirs: Timing | None = None
    note: str = ""


def _peak_mb(process: psutil.Process) -> float:
    """Unlike `getrusage`'s figure, this one is not inherited from the parent."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def timed(work: Callable[[], Any]) -> Timing:
    started = time.perf_counter()
    result = work()
    return Timing(time.perf_counter() - started, _peak_mb(psutil.Process()), result)


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Neither side then inherits the other's allocator settings, caches or peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def median(timings: Sequence[Timing]) -> Timing:
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


def in_turns(*sides: tuple[Any, ...]) -> list[Timing]:
    """Each side's median of three. A side is a function and its arguments; taking turns evens out drift."""
    turns = [[isolated(*side) for side in sides] for _ in range(3)]
    return [median(timings) for timings in zip(*turns, strict=True)]


def command(folder: Path, program: str, *arguments: Any, env: dict[str, str] | None = None) -> Timing:
    """Start-up included. Memory covers every process under this one, and so a server's runs too."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(timed, lambda: run(folder, BIN / program, *arguments, env=env))
        peak = 0.0
        while wait([running], timeout=0.1).not_done:
            peak = max([peak, *map(_peak_mb, psutil.Process().children(recursive=True))])
        return Timing(running.result().seconds, peak, running.result().result)
