"""The one walk through folders, on a disk, in a zip file or in a bucket."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping

OWN_FOLDER_MARK = ".talisman"  # the cache of a workspace or an output folder
EXPORT_MARK = ".talisman-export"  # a file in each folder that Talisman exports

Entries = Mapping[str, bool]  # name -> whether that is a folder

_WORKSPACE_FOLDERS = frozenset({"ledger", "batches", "exports", "runs", "dvc_plots"})
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information", "@eaDir"})


def walk(
    root: str,
    entries_of: Callable[[str], Entries],
    real_path: Callable[[str], str] = os.path.realpath,
    max_depth: float = math.inf,
    with_exports: bool = False,
) -> Iterator[str]:
    """The files below `root`, without hidden ones and those that Talisman wrote.

    Each folder is entered once, however many links lead to it, and by its own name if that is below `root`.
    """
    seen: set[str] = set()
    pending = deque([(root, real_path(root), 0)])
    while pending:
        folder, real, depth = pending.popleft()
        if real in seen:
            continue
        seen.add(real)
        entries = entries_of(folder)
        if depth and EXPORT_MARK in entries and not with_exports:
            continue
        passed_over = _SYSTEM_FOLDERS | _WORKSPACE_FOLDERS if _is_workspace(entries) else _SYSTEM_FOLDERS
        for name in sorted(entries):
            path = f"{folder}/{name}"
            if name.startswith("."):
                continue
            if not entries[name]:
                yield path
            elif name in passed_over:
                seen.add(f"{real}/{name}")  # nor through a link
            elif depth < max_depth:
                target = real_path(path)
                # Links wait until every folder that needs none has been entered.
                add = pending.appendleft if target == f"{real}/{name}" else pending.append
                add((path, target, depth + 1))


def list_folder(folder: str, errors: dict[str, OSError] | None = None) -> dict[str, bool]:
    """Name -> whether it is a folder. One that cannot be listed is empty, and `errors` learns why."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: kind for entry in entries if (kind := _is_folder(entry)) is not None}
    except (OSError, ValueError) as error:
        if errors is not None and isinstance(error, OSError):
            errors[folder] = error
        return {}


def _is_folder(entry: os.DirEntry[str]) -> bool | None:
    """None for what is neither folder nor file, such as a link that dangles or loops."""
    try:
        return entry.is_dir() or (False if entry.is_file() else None)
    except PermissionError:
        return "." not in entry.name  # a guess, so that opening it names the cause
    except OSError:
        return None


def enter_path(listings: dict[str, dict[str, bool]], root: str, parts: list[str]) -> str:
    """Add a file to the listings of a zip file or bucket, which has only whole paths. Returns its path."""
    path = root
    for depth, part in enumerate(parts, start=1):
        entries = listings.setdefault(path, {})
        entries[part] = entries.get(part) or depth < len(parts)
        path = f"{path}/{part}"
    return path


def _is_workspace(entries: Entries) -> bool:
    """Other DVC projects have those two files too. The cache is absent from a fresh clone."""
    return {"params.yaml", "dvc.yaml"} <= entries.keys() and (
        OWN_FOLDER_MARK in entries or "ledger" in entries
    )
