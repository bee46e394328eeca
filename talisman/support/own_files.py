"""Telling the files that Talisman wrote from other people's, which it must never replace."""

from pathlib import Path

from talisman.support.errors import TalismanError
from talisman.support.parquet import is_versioned

# Every page starts from one template, and this line of it has stood since the first release.
_PAGE_MARK = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src"""


def is_own(file: Path) -> bool:
    """Whether the file is one of Talisman's tables or pages, by its content."""
    if file.is_symlink() or not file.is_file():
        return False
    if file.suffix == ".parquet":
        return is_versioned(file)
    with file.open("rb") as page:
        return _PAGE_MARK in page.read(1024)


def refuse_to_replace(*files: Path) -> None:
    """Call before the work that ends in writing those tables or pages."""
    for file in files:
        if (file.exists() or file.is_symlink()) and not is_own(file):
            raise not_own(file)


def not_own(file: Path, reason: str = "which it did not write") -> TalismanError:
    """The error for a file that is in the way."""
    return TalismanError(f"Talisman would replace {file}, {reason}. Move that, or choose another folder.")
