"""The one error users are meant to see."""

import difflib
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

ERROR_FILE_VARIABLE = "TALISMAN_ERROR_FILE"


class TalismanError(Exception):
    """A mistake the user can fix. The message names the file or setting, and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> TalismanError:
    """The error for a name that is not among `known`: it suggests the nearest and lists the rest."""
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return TalismanError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or '(none)'}.")


def leave_error(message: str) -> None:
    """Print the message, or hand it to the run that started this process. There, the first one counts."""
    with (
        suppress(KeyError, OSError),
        Path(os.environ[ERROR_FILE_VARIABLE]).open("a", encoding="utf-8", errors="replace") as file,
    ):
        file.write("" if file.tell() else message)
        file.flush()
        return
    print(f"Error: {message}", file=sys.stderr)
