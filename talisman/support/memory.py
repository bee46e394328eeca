"""Settings of the allocator and the garbage collector."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def reuse_freed_memory() -> None:
    """By default glibc unmaps each large tensor when it is freed, and every layer pays page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def collect_garbage_seldom() -> None:
    """For a command's own process. Its imports make a million objects, none of them garbage, even at exit."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
