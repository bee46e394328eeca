"""Parquet tables that carry the version of Talisman's stored format."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from talisman.errors import TalismanError
from talisman.files import replacing

FORMAT_VERSION = 1
_VERSION_KEY = b"talisman.format"


def versioned(table: pa.Table) -> pa.Table:
    metadata = {**(table.schema.metadata or {}), _VERSION_KEY: str(FORMAT_VERSION).encode()}
    return table.replace_schema_metadata(metadata)


def check_version(schema: pa.Schema, location: str | Path) -> None:
    version = int((schema.metadata or {}).get(_VERSION_KEY, FORMAT_VERSION))
    if version > FORMAT_VERSION:
        raise TalismanError(f"{location} has format version {version}, from a newer Talisman. Upgrade it.")


def write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as scratch:
        pq.write_table(versioned(table.combine_chunks()), scratch, write_page_checksum=True)


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            check_version(file.schema_arrow, path)
            return file.read(columns).replace_schema_metadata(None)
    except FileNotFoundError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise TalismanError(f"{path} is damaged ({error}). Delete it and run again.") from error
