"""Hashing, and writes that leave either the whole file or none."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from talisman.support.errors import TalismanError

PARTIAL_SUFFIX = ".partial"


def is_url(location: str) -> bool:
    return "://" in location


def read_bytes(location: str | Path) -> bytes:
    """The content of a local file, or of a URL such as `s3://bucket/key`."""
    if not is_url(str(location)):
        return Path(location).read_bytes()
    filesystem, path = open_filesystem(str(location))
    with storage_errors("read", location, keep=(OSError,)):
        return filesystem.cat_file(path)


def open_filesystem(location: str) -> tuple[Any, str]:
    """The fsspec filesystem that holds `location`, and the path within it, in which no sign is special."""
    import fsspec

    protocol, separator, rest = location.partition("://")
    # Given a whole key, fsspec would take `::` in it for a chain of URLs, and `?` for options.
    address = f"{protocol}://{rest.partition('/')[0]}" if separator else "file://"
    try:
        if separator and "::" in protocol:
            return fsspec.core.url_to_fs(location, use_listings_cache=False)
        filesystem, _ = fsspec.core.url_to_fs(address, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise TalismanError(
            f"Cannot open {location}: {error}. For s3:// locations, install Talisman's `s3` extra."
        ) from error
    return filesystem, filesystem._strip_protocol(location)


@contextmanager
def storage_errors(
    action: str, location: str | Path, keep: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Turn whatever a storage client raises into a message. Errors of the kinds in `keep` pass through."""
    try:
        yield
    except Exception as error:  # each client has errors of its own
        if isinstance(error, (TalismanError, MemoryError, *keep)):
            raise
        raise TalismanError(
            f"Cannot {action} {location}: {error}. Check the location, and your access to it; "
            "finished work is kept."
        ) from error


def printable(path: str) -> str:
    """The path as text that can be stored and shown: bytes that are not UTF-8 become escapes."""
    return path if path.isascii() else path.encode(errors="backslashreplace").decode()


def digest(content: bytes) -> str:
    """128 bits of SHA-256, in hex. Of an image file's bytes, this is its `image_id`."""
    return hashlib.sha256(content).hexdigest()[:32]


def digest_file(path: Path) -> str:
    """The `digest` of the file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def digest_values(*values: Any) -> str:
    """A hash of the values as JSON, whatever the order of their keys."""
    return digest(json.dumps(values, sort_keys=True, default=str).encode())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` only once the block has finished writing it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """As UTF-8, whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
