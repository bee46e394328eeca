"""List image files, and learn each one's id and size once."""

import os
import posixpath
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from talisman.datasets.images import UnreadableImageError, read_image_bytes, upright_size
from talisman.datasets.tables import IMAGES
from talisman.errors import TalismanError
from talisman.files import digest, is_url, open_filesystem
from talisman.parquet import read_table, write_table
from talisman.progress import track

OWN_FOLDER_MARK = ".talisman"  # in workspaces and output folders, whose files are never input
MAX_IMAGE_BYTES = 512 * 2**20

_FILES_BETWEEN_SAVES = 20_000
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
    location = str(folder_or_url)
    try:
        found = _list_url(location, suffixes) if is_url(location) else _list_folder(location, suffixes)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise TalismanError(f"There is no folder {location}. Check the path.") from error
    except TalismanError:
        raise
    except Exception as error:  # each storage client has errors of its own
        raise TalismanError(
            f"Cannot list {location}: {error}. Check the location, and your access to it."
        ) from error
    return sorted(found)


def _list_folder(root: str, suffixes: Collection[str]) -> list[FileStat]:
    found: list[FileStat] = []

    def visit(folder: str, above: frozenset[Path]) -> None:
        real = Path(folder).resolve()
        if real in above:
            return
        with os.scandir(folder) as listing:
            entries = list(listing)
        if above and any(entry.name == OWN_FOLDER_MARK for entry in entries):
            return
        for entry in entries:
            if entry.name.startswith("."):
                continue
            # Files come and go in an inbox, links dangle, and `lost+found` cannot be entered.
            with suppress(OSError):
                if entry.is_dir():
                    visit(entry.path, above | {real})
                elif suffix_of(entry.name) in suffixes and entry.is_file():
                    stat = entry.stat()
                    found.append(FileStat(entry.path, stat.st_size, stat.st_mtime_ns))

    visit(absolute(root), frozenset())
    return found


def _list_url(url: str, suffixes: Collection[str]) -> list[FileStat]:
    filesystem, root = open_filesystem(url)
    if not filesystem.isdir(root):
        raise FileNotFoundError(url)
    root = root.rstrip("/")
    details = {path.removeprefix(root): info for path, info in filesystem.find(root, detail=True).items()}
    marked = {name.partition(f"/{OWN_FOLDER_MARK}")[0] for name in details if f"/{OWN_FOLDER_MARK}" in name}
    own_folders = tuple(f"{folder}/" for folder in marked if folder)
    found = []
    for name, info in details.items():
        if suffix_of(name) in suffixes and "/." not in name and not name.startswith(own_folders):
            # S3 gives the time in its listing; asking for it is a request a file.
            modified = info.get("LastModified") or filesystem.modified(root + name)
            found.append(FileStat(url.rstrip("/") + name, info["size"], int(modified.timestamp() * 1e9)))
    return found


def scan_images(files: Sequence[FileStat], cache: Path | None = None, forget_others: bool = False) -> Scan:
    """Hash and size the images, and set aside those that cannot be read."""
    ids: dict[str, str] = {}
    distinct: dict[str, Examined] = {}
    skipped = []
    for file in examine_files(files, cache, forget_others):
        if file.problem or not file.digest:
            skipped.append(Skipped(file.path, str(file.problem)))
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
    printable = file.path.encode(errors="replace").decode()
    content_digest = None
    try:
        if printable != file.path:
            raise UnreadableImageError(printable, "its name is not UTF-8; rename it")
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
    if not table.schema.equals(_CACHE):
        return {}
    columns = [column.to_numpy().tolist() for column in table.columns]
    return dict(zip(columns[0], map(Examined._make, zip(*columns, strict=True)), strict=True))


def _write_cache(cache: Path, files: Collection[Examined]) -> None:
    # A file that could not be opened may open next time with the same size and time.
    rows = [file for file in files if file.digest]
    if rows:
        write_table(cache, pa.table(list(zip(*rows, strict=True)), schema=_CACHE))
