"""The one error users are meant to see."""

import difflib
from collections.abc import Iterable


class TalismanError(Exception):
    """A mistake the user can fix. The message names the file or setting, and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> TalismanError:
    """The error for a name that is not among `known`: it suggests the nearest and lists the rest."""
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return TalismanError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or '(none)'}.")
