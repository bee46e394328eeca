"""A cache that keeps the latest entries."""

from typing import TypeVar

Value = TypeVar("Value")


class Recent(dict[str, Value]):
    """Once it has `size` entries, each new one pushes out the one that was written longest ago."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __setitem__(self, key: str, value: Value) -> None:
        self.pop(key, None)
        super().__setitem__(key, value)
        if len(self) > self._size:
            del self[next(iter(self))]
