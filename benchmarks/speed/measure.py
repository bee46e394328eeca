"""Timing things, each side of a comparison in a fresh process of its own."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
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
    peer: str = ""
    theirs: Timing | None = None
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


def command(folder: Path, program: str, *arguments: Any) -> Timing:
    """A whole command, start-up included. The peak is that of its largest process."""
    started = time.perf_counter()
    line = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    process = subprocess.Popen(line, cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(line)} failed in {folder}")
    return Timing(time.perf_counter() - started, usage.ru_maxrss / 1024)
