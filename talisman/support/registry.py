"""Named plug-ins of one kind: Talisman's own, and those that other packages add."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TypeVar

from talisman.support.errors import unknown

Plugin = TypeVar("Plugin")


class Registry(Mapping[str, Plugin]):
    """A plug-in is given as itself, or as `module:name`, which is imported on first use.

    A package adds one with `register`, or for every process with an entry point in `talisman.<kind>`.
    """

    def __init__(self, kind: str, **own: Plugin | str) -> None:
        self._kind, self._registered = kind, own

    def register(self, name: str, plugin: Plugin | str) -> None:
        """Add a plug-in, or a `module:name` that is imported when it is first used."""
        self._registered[name] = plugin

    @cached_property
    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points  # slow, and seldom needed

        return {entry.name: entry.value for entry in entry_points(group=f"talisman.{self._kind}")}

    def __getitem__(self, name: str) -> Plugin:
        if not (plugin := self._registered.get(name) or self._installed.get(name)):
            raise unknown(self._kind, name, self)
        return pkgutil.resolve_name(plugin) if isinstance(plugin, str) else plugin

    def __iter__(self) -> Iterator[str]:
        return iter(self._installed | self._registered)

    def __len__(self) -> int:
        return len(list(iter(self)))
