"""Parquet tables that carry the version of Talisman's stored format."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from talisman.support.errors import TalismanError
from talisman.support.files import replacing

FORMAT_VERSION = 1
_VERSION_KEY, _NOTES_KEY = b"talisman.format", b"talisman.notes"


def versioned(table: pa.Table) -> pa.Table:
    """The table, marked with the format's version."""
    metadata = {**(table.schema.metadata or {}), _VERSION_KEY: str(FORMAT_VERSION).encode()}
    return table.replace_schema_metadata(metadata)


def check_version(schema: pa.Schema, location: str | Path) -> None:
    """Raise if a newer Talisman wrote the file."""
    version = int((schema.metadata or {}).get(_VERSION_KEY, FORMAT_VERSION))
    if version > FORMAT_VERSION:
        raise TalismanError(f"{location} has format version {version}, from a newer Talisman. Upgrade it.")


def is_versioned(path: Path) -> bool:
    """Whether the file is Parquet that Talisman wrote."""
    try:
        return _VERSION_KEY in (pq.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


def write_table(path: Path, table: pa.Table, notes: Any = None) -> None:
    """`notes` are JSON values that travel in the file's metadata."""
    if notes is not None:
        table = table.replace_schema_metadata({_NOTES_KEY: json.dumps(notes)})
    with replacing(path) as scratch:
        pq.write_table(versioned(table.combine_chunks()), scratch, write_page_checksum=True)


def read_notes(path: Path) -> Any:
    """What `write_table` was given, or None."""
    return json.loads((pq.read_schema(path).metadata or {}).get(_NOTES_KEY, "null"))


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """A file that is damaged, or from a newer Talisman, is named in a `TalismanError`."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            check_version(file.schema_arrow, path)
            return file.read(columns).replace_schema_metadata(None)
    except FileNotFoundError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise TalismanError(f"{path} is damaged ({error}). Delete it and run again.") from error
