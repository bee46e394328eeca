"""Talisman picks the unlabelled images most worth labelling for what an object detector gets wrong."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from talisman.mining.folder import mine
    from talisman.selection.smi import maximize
    from talisman.support.errors import TalismanError

__all__ = ["TalismanError", "maximize", "mine"]

# Loaded on first use, so that importing the package costs nothing.
_HOMES = {"TalismanError": "errors", "maximize": "selection.smi", "mine": "mining.folder"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'talisman' has no attribute {name!r}")
    return getattr(importlib.import_module(f"talisman.{_HOMES[name]}"), name)
