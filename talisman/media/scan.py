"""List image files, and learn each one's id and size once."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import IMAGES
from talisman.media.images import UnreadableImageError, read_image_bytes, upright_size
from talisman.media.walking import enter_path, list_folder, walk
from talisman.support.errors import TalismanError
from talisman.support.files import digest, is_url, open_filesystem, printable, storage_errors
from talisman.support.parquet import read_table, write_table
from talisman.support.progress import track

READER_VERSION = 2  # raise it when files come to be read differently, so that what was cached of them goes
MAX_IMAGE_BYTES = 512 * 2**20

NOT_UTF8 = "its name, or a folder's above it, is not UTF-8; rename it"

_BUCKET_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs")
_FILES_BETWEEN_SAVES = 20_000
_READER = "reader_version"  # a last column of the cache
_CACHE = pa.schema(
    [
        ("path", pa.string()),
        ("size", pa.int64()),
        ("mtime_ns", pa.int64()),
        ("digest", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("problem", pa.string()),
    ]
)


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


class Examined(NamedTuple):
    """A row of the cache."""

    path: str
    size: int
    mtime_ns: int
    digest: str | None  # None where the file's bytes could not be had
    width: int
    height: int
    problem: str | None


@dataclass(frozen=True)
class Scan:
    images: pa.Table  # one row per distinct content, under its first path
    ids: dict[str, str]  # path -> image_id, for every readable path
    skipped: list[Skipped]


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
    location = str(folder_or_url)
    with storage_errors("list", location):
        try:
            files, closed = (_list_url if is_url(location) else _list_disk)(location, suffixes)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise TalismanError(f"There is no folder {location}. Check the path.") from error
    return Listing(sorted(files), sorted(closed))


def _list_disk(location: str, suffixes: Collection[str]) -> Listing:
    root = absolute(location)
    errors: dict[str, OSError] = {}
    paths = walk(root, lambda folder: list_folder(folder, errors))
    files = [stat_file(path) for path in paths if suffix_of(path) in suffixes]
    if root in errors:
        raise errors[root]
    closed = [
        Skipped(printable(folder), f"the folder cannot be read ({error.strerror})")
        for folder, error in errors.items()
        if not isinstance(error, FileNotFoundError)  # folders come and go in an inbox
    ]
    return Listing(files, closed)


def _list_url(url: str, suffixes: Collection[str]) -> Listing:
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
    found = []
    for path in walk(url, listings.__getitem__, real_path=str):
        if suffix_of(path) in suffixes:
            # S3 gives the time in its listing; asking for it is a request a file.
            modified = details[path].get("LastModified") or filesystem.modified(root + path.removeprefix(url))
            found.append(FileStat(path, details[path]["size"], int(modified.timestamp() * 1e9)))
    return Listing(found, [])


def scan_images(files: Sequence[FileStat], cache: Path | None = None, forget_others: bool = False) -> Scan:
    """Hash and size the images, and set aside those that cannot be read."""
    ids: dict[str, str] = {}
    distinct: dict[str, Examined] = {}
    skipped = []
    for file in examine_files(files, cache, forget_others):
        if file.problem or not file.digest:
            skipped.append(Skipped(printable(file.path), str(file.problem)))
        else:
            ids[file.path] = file.digest
            distinct.setdefault(file.digest, file)
    firsts, count = distinct.values(), len(distinct)
    columns = {
        "image_id": list(distinct),
        "path": [file.path for file in firsts],
        "width": [file.width for file in firsts],
        "height": [file.height for file in firsts],
        "split": pa.nulls(count, pa.string()),
        "video": pa.nulls(count, pa.string()),
        "attributes": [[]] * count,
    }
    return Scan(pa.table(columns, IMAGES), ids, skipped)


def examine_files(
    files: Sequence[FileStat], cache: Path | None, forget_others: bool = False
) -> list[Examined]:
    """What each file holds, sorted by path. Only those that `cache` does not know are opened.

    Several datasets may share a cache. An inbox has its own, and `forget_others` once they have left.
    """
    files = sorted(files)
    known = _read_cache(cache)
    if forget_others:
        known = {file.path: known[file.path] for file in files if file.path in known}
    new = [file for file in files if known.get(file.path, ())[:3] != file]
    batches = (new[start : start + 256] for start in range(0, len(new), 256))
    # Each save rewrites the whole cache, so a large one is saved less often.
    between_saves = max(_FILES_BETWEEN_SAVES, len(files) // 10)
    # Hashing and decoding release the GIL; the spare threads wait on disks and networks.
    with ThreadPoolExecutor(min(32, 2 * (os.cpu_count() or 1))) as threads:
        results = (result for batch in batches for result in threads.map(_examine, batch))
        for done, result in enumerate(track(results, "Reading images", len(new)), start=1):
            known[result.path] = result
            if cache and (done % between_saves == 0 or done == len(new)):
                _write_cache(cache, known.values())
    return [known[file.path] for file in files]


def _examine(file: FileStat) -> Examined:
    content_digest = None
    try:
        if printable(file.path) != file.path:
            raise UnreadableImageError(file.path, NOT_UTF8)
        if file.size > MAX_IMAGE_BYTES:
            raise UnreadableImageError(file.path, f"it is larger than {MAX_IMAGE_BYTES // 2**20} MiB")
        content = read_image_bytes(file.path)
        content_digest = digest(content)
        return Examined(*file, content_digest, *upright_size(content, file.path), None)
    except UnreadableImageError as error:
        return Examined(*file, content_digest, 0, 0, error.reason)


def _read_cache(cache: Path | None) -> dict[str, Examined]:
    if cache is None:
        return {}
    try:
        table = read_table(cache)
    except (FileNotFoundError, TalismanError):
        return {}
    is_current = _READER in table.column_names and table[_READER][0].as_py() == READER_VERSION
    table = table.select([name for name in table.column_names if name != _READER])
    if not table.schema.equals(_CACHE):
        return {}
    if not is_current:  # more files can be read now, and some TIFFs have another size
        is_tiff = pc.match_substring_regex(table["path"], r"\.tiff?$", ignore_case=True)
        table = table.filter(pc.and_(table["problem"].is_null(), pc.invert(is_tiff)))
    columns = [column.to_numpy().tolist() for column in table.columns]
    return dict(zip(columns[0], map(Examined._make, zip(*columns, strict=True)), strict=True))


def _write_cache(cache: Path, files: Collection[Examined]) -> None:
    # A file that could not be opened may open next time with the same size and time.
    rows = [file for file in files if file.digest]
    if rows:
        table = pa.table(list(zip(*rows, strict=True)), schema=_CACHE)
        write_table(cache, table.append_column(_READER, pa.repeat(READER_VERSION, len(rows))))
