"""Talisman picks the unlabelled images most worth labelling for what an object detector gets wrong."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from talisman.annotations.reading import read_dataset
    from talisman.media.images import load_image
    from talisman.mining.folder import mine
    from talisman.search.miner import Miner
    from talisman.search.search import Search
    from talisman.selection.smi import maximize
    from talisman.support.errors import TalismanError

__all__ = ["Miner", "Search", "TalismanError", "load_image", "maximize", "mine", "read_dataset"]

# Loaded on first use, so that importing the package costs nothing.
_HOMES = {
    "Miner": "search.miner",
    "Search": "search.search",
    "TalismanError": "support.errors",
    "load_image": "media.images",
    "maximize": "selection.smi",
    "mine": "mining.folder",
    "read_dataset": "annotations.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'talisman' has no attribute {name!r}")
    return getattr(importlib.import_module(f"talisman.{_HOMES[name]}"), name)
