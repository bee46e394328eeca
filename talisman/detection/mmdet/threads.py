"""Training on only as many threads as there are cores to spare.

A step is thousands of small operations, and each ends when its slowest thread does. One thread that shares
its core with another program therefore holds up all the others, again and again.
"""

import os
import time
from typing import Any

import psutil
import torch
from mmengine.hooks import Hook

_FIRST_LOOK_SECONDS = 0.2
_SECONDS_BETWEEN_LOOKS = 1.0


class SpareCores:
    """How many of this process's cores other programs have left alone since the last look."""

    def __init__(self) -> None:
        every_core = range(len(psutil.cpu_times(percpu=True)))
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else every_core
        self._cores = [core for core in every_core if core in allowed] or list(every_core)
        self.looked_at, self._used_by_others = time.monotonic(), self._seconds_used_by_others()

    def look(self) -> float:
        now, used = time.monotonic(), self._seconds_used_by_others()
        taken = (used - self._used_by_others) / (now - self.looked_at)
        self.looked_at, self._used_by_others = now, used
        return len(self._cores) - taken

    def _seconds_used_by_others(self) -> float:
        times = psutil.cpu_times(percpu=True)
        busy = sum(
            times[core].user + times[core].system + getattr(times[core], "nice", 0) for core in self._cores
        )
        return busy - time.process_time()


class SpareCoresHook(Hook):
    """Gives up threads while other programs are busy, and takes them back afterwards."""

    def __init__(self) -> None:
        self._most_threads, self._cores = torch.get_num_threads(), SpareCores()

    def take_first_look(self) -> None:
        """Building a model stalls as training does, and no hook is called before that."""
        time.sleep(max(0, self._cores.looked_at + _FIRST_LOOK_SECONDS - time.monotonic()))
        self._adjust()

    def before_train_iter(self, *_: Any, **__: Any) -> None:
        if time.monotonic() - self._cores.looked_at >= _SECONDS_BETWEEN_LOOKS:
            self._adjust()

    def _adjust(self) -> None:
        torch.set_num_threads(max(1, min(self._most_threads, round(self._cores.look()))))
