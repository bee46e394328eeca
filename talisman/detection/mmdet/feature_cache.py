"""A frozen model's features on disk, so that epochs, rounds and strategies compute each image's once."""

import shutil
import sqlite3
import zlib
from contextlib import suppress
from pathlib import Path

import diskcache
import torch

MOST_BYTES = 16_000_000_000
_CHECKSUM_BYTES = 4
_DISK_TROUBLE = (OSError, sqlite3.Error, diskcache.Timeout)


class FeatureCache:
    """Gives back exactly what was put in, or nothing. Processes may share one folder.

    The oldest entries go once it holds `most_bytes`, or a quarter of the room that the disk has for it.
    A cache that is damaged, or cannot be written, only costs time.
    """

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._entries: diskcache.Cache | None = None
        with suppress(*_DISK_TROUBLE):
            entries = diskcache.Cache(folder, timeout=5, disk=_BytesOnly)
            room = shutil.disk_usage(folder).free + entries.volume()
            entries.reset("size_limit", min(most_bytes, room // 4))
            self._entries = entries

    def get(self, key: str, dtype: torch.dtype) -> torch.Tensor | None:
        """The tensor stored under `key`, flattened."""
        stored = None
        with suppress(*_DISK_TROUBLE):
            stored = None if self._entries is None else self._entries.get(key)
        if not isinstance(stored, bytes) or len(stored) <= _CHECKSUM_BYTES:
            return None
        content = bytearray(memoryview(stored)[_CHECKSUM_BYTES:])
        return torch.frombuffer(content, dtype=dtype) if stored.startswith(_checksum(content)) else None

    def put(self, key: str, features: torch.Tensor) -> None:
        """Store a CPU tensor, making room for it if need be."""
        if self._entries is not None:
            content = features.contiguous().view(torch.uint8).numpy().tobytes()
            with suppress(*_DISK_TROUBLE):
                self._entries.set(key, _checksum(content) + content)


class _BytesOnly(diskcache.Disk):
    """diskcache would unpickle an entry that says it is a pickle, and workspaces get passed around."""

    def fetch(self, mode: int, filename: str, value: object, read: bool) -> object:
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, filename, value, read)


def _checksum(content: bytes | bytearray) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
