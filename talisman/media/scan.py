"""List image files, and learn each one's id and size once."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import IMAGES
from talisman.media.images import UnreadableImageError, read_image_bytes, upright_size
from talisman.media.scan_cache import FILES, Content, Examined
from talisman.media.walking import enter_path, list_folder, walk
from talisman.support.errors import TalismanError
from talisman.support.files import digest, is_url, open_filesystem, printable, storage_errors
from talisman.support.progress import track

READER_VERSION = 2  # raise it when files come to be read differently, so that what was cached of them goes
MAX_IMAGE_BYTES = 512 * 2**20

NOT_UTF8 = "its name, or a folder's above it, is not UTF-8; rename it"

_BUCKET_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs")
_FILES_BETWEEN_SAVES = 20_000


class FileStat(NamedTuple):
    path: str  # absolute, or a URL
    size: int
    mtime_ns: int


class Skipped(NamedTuple):
    file: str
    reason: str


class Listing(NamedTuple):
    """What a folder or URL holds."""

    files: list[FileStat]
    closed: list[Skipped]  # folders that could not be entered


class Hashed(NamedTuple):
    """A file, with no digest if it cannot be opened."""

    path: str
    digest: str | None


@dataclass(frozen=True)
class Scan:
    """Image files, by what they hold."""

    images: pa.Table  # one row per distinct content, under its first path
    readable: pa.Table  # the `path` and `digest` of every file that is one of those
    skipped: list[Skipped]

    @cached_property
    def ids(self) -> dict[str, str]:
        """Path -> image_id, for every readable path."""
        return dict(zip(*self.readable.to_pydict().values(), strict=True))


def absolute(path: str | Path) -> str:
    """Links are kept: a dataset whose files link into a store is laid out by the links."""
    return posixpath.normpath(Path(path).absolute())


def stat_file(path: str) -> FileStat:
    """A file that is gone has size -1."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (making a Path takes longer than the call)
    except OSError:
        return FileStat(path, -1, 0)
    return FileStat(path, stat.st_size, stat.st_mtime_ns)


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def list_files(folder_or_url: str | Path, suffixes: Collection[str]) -> list[FileStat]:
    """The files at any depth whose suffix, in lower case, is one of `suffixes`; sorted by path."""
    return list_location(folder_or_url, suffixes).files


def list_location(folder_or_url: str | Path, suffixes: Collection[str]) -> Listing:
    """As `list_files`, with the folders that could not be entered."""
    closed: list[Skipped] = []
    return Listing(sorted(find_files(folder_or_url, suffixes, closed)), closed)


def find_files(
    folder_or_url: str | Path, suffixes: Collection[str], closed: list[Skipped]
) -> Iterator[FileStat]:
    """As `list_files`, one by one and in any order. At the end, `closed` gains the folders not entered."""
    location = str(folder_or_url)
    with storage_errors("list", location):
        try:
            yield from (
                _list_url(location, suffixes) if is_url(location) else _list_disk(location, suffixes, closed)
            )
        except (FileNotFoundError, NotADirectoryError) as error:
            raise TalismanError(f"There is no folder {location}. Check the path.") from error


def _list_disk(location: str, suffixes: Collection[str], closed: list[Skipped]) -> Iterator[FileStat]:
    root = absolute(location)
    errors: dict[str, OSError] = {}
    paths = walk(root, lambda folder: list_folder(folder, errors))
    yield from (stat_file(path) for path in paths if suffix_of(path) in suffixes)
    if root in errors:
        raise errors[root]
    closed += sorted(
        Skipped(printable(folder), f"the folder cannot be read ({error.strerror})")
        for folder, error in errors.items()
        if not isinstance(error, FileNotFoundError)  # folders come and go in an inbox
    )


def _list_url(url: str, suffixes: Collection[str]) -> Iterator[FileStat]:
    filesystem, root = open_filesystem(url)
    url, root = url.rstrip("/"), root.rstrip("/")
    details = {
        url + path.removeprefix(root): info
        for path, info in filesystem.find(root, detail=True).items()
        if path.startswith(f"{root}/")
    }
    # In a bucket, a folder vanishes with its last object.
    must_exist = root.partition("/")[0] if url.partition("://")[0] in _BUCKET_PROTOCOLS else root
    if not details and not filesystem.isdir(must_exist):
        raise FileNotFoundError(url)
    listings: dict[str, dict[str, bool]] = defaultdict(dict)
    for path in details:
        enter_path(listings, url, path[len(url) + 1 :].split("/"))
    for path in walk(url, listings.__getitem__, real_path=str):
        if suffix_of(path) in suffixes:
            # S3 gives the time in its listing; asking for it is a request a file.
            modified = details[path].get("LastModified") or filesystem.modified(root + path.removeprefix(url))
            yield FileStat(path, details[path]["size"], int(modified.timestamp() * 1e9))


def scan_images(files: Iterable[FileStat], cache: Path | None = None, forget_others: bool = False) -> Scan:
    """Hash and size the images, and set aside those that cannot be read."""
    skipped: list[Skipped] = []
    examined = _examine_all(_tabulate(files, skipped), cache, forget_others)
    table, is_readable = examined.table(), np.ones(len(examined.files), bool)
    for row, problem in examined.problems.items():
        skipped.append(Skipped(table["path"][row].as_py(), problem))
        is_readable[row] = False
    table = table.select(["digest", "path", "width", "height"])
    firsts = _kept(table, _first_of_each(examined.digests, is_readable))
    nulls = pa.nulls(len(firsts), pa.string())
    attributes = pa.MapArray.from_arrays(np.zeros(len(firsts) + 1, np.int32), nulls[:0], nulls[:0])
    images = pa.table([*firsts.columns, nulls, nulls, attributes], schema=IMAGES)
    return Scan(images, _kept(table.select(["path", "digest"]), is_readable), sorted(skipped))


def examine_files(files: Iterable[FileStat], cache: Path | None) -> list[Hashed]:
    """The digest of each image file, damaged or not, sorted by path."""
    table = _examine_all(_tabulate(files, []), cache, forget_others=False).table()
    return list(map(Hashed, table["path"].to_pylist(), table["digest"].to_pylist()))


def _tabulate(files: Iterable[FileStat], skipped: list[Skipped]) -> pa.Table:
    """A table of FILES, sorted by path. `skipped` gains those whose names it cannot hold."""
    remaining, parts = iter(files), [FILES.empty_table()]
    while part := list(islice(remaining, 2**15)):
        skipped += [Skipped(name, NOT_UTF8) for file in part if (name := printable(file.path)) != file.path]
        if named := [file for file in part if printable(file.path) == file.path]:
            parts.append(pa.table(list(zip(*named, strict=True)), schema=FILES))
    table = pa.concat_tables(parts).combine_chunks()
    parts.clear()
    return table.take(pc.sort_indices(table["path"]))


def _kept(table: pa.Table, is_kept: np.ndarray) -> pa.Table:
    return table if is_kept.all() else table.filter(is_kept)


def _first_of_each(digests: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Marks the first row with each digest, among the rows that are marked."""
    order = np.argsort(digests, kind="stable")
    order = order[among[order]]
    ordered, is_first = digests[order], among.copy()
    is_first[order[1:][ordered[1:] == ordered[:-1]]] = False
    return is_first


def _examine_all(files: pa.Table, cache: Path | None, forget_others: bool) -> Examined:
    """Only the files that `cache` does not know are opened.

    Several datasets may share a cache. An inbox has its own, and `forget_others` once they have left.
    """
    examined = Examined(files, cache, READER_VERSION)
    new = np.flatnonzero(examined.digests == b"")
    batches = (files.take(new[start : start + 256]).to_pylist() for start in range(0, len(new), 256))
    # Each save rewrites the whole cache, so a large one is saved less often.
    between_saves = max(_FILES_BETWEEN_SAVES, len(files) // 10)
    # Hashing and decoding release the GIL; the spare threads wait on disks and networks.
    with ThreadPoolExecutor(min(32, 2 * (os.cpu_count() or 1))) as threads:
        results = (result for batch in batches for result in threads.map(_examine, batch))
        for done, result in enumerate(track(results, "Reading images", len(new)), start=1):
            examined.record(int(new[done - 1]), result)
            if done % between_saves == 0 or done == len(new):
                examined.save(forget_others)
    return examined


def _examine(row: dict[str, Any]) -> Content:
    file, content_digest = FileStat(**row), None
    try:
        if file.size > MAX_IMAGE_BYTES:
            raise UnreadableImageError(file.path, f"it is larger than {MAX_IMAGE_BYTES // 2**20} MiB")
        content = read_image_bytes(file.path)
        content_digest = digest(content)
        return Content(content_digest, *upright_size(content, file.path), None)
    except UnreadableImageError as error:
        return Content(content_digest, 0, 0, error.reason)
