"""Attributes of images and clips, such as time and camera, from a table kept beside them."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.scan import suffix_of
from talisman.media.video import VIDEO_SUFFIXES
from talisman.support.errors import TalismanError
from talisman.support.progress import say

MAX_SIDECAR_BYTES = 2**30
# In order of preference: beside `path`, a column `clip` is an attribute.
FILE_COLUMNS = ["path", "file_path", "filepath", "image_path", "file", "file_name", "filename", "image"]
FILE_COLUMNS += ["image_name", "name", "clip", "video"]

_MOST_TITLE_ROWS = 20

Row = tuple[int, list[str]]  # its number, as a spreadsheet shows it, and its cells


def read_sidecar(path: Path, image_paths: Sequence[str], root: str) -> dict[str, dict[str, str]]:
    """Path -> attributes, for those of `image_paths` that the table has a row for.

    Attribute names are the headers in lower case, with underscores for spaces. An empty cell gives no
    attribute. Rows about other files are ignored: those may arrive later.
    """
    try:
        _check_size(path, path.stat().st_size)
        header, rows = _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_csv(path)
    except UnicodeDecodeError as error:
        raise TalismanError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as Parquet.') from error
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise TalismanError(f"Cannot read the attributes in {path}: {error}. Correct the file.") from error
    file_column = _file_column(header)
    if file_column is None:
        raise TalismanError(f"{path} has no column that names the files. Give that column the header `file`.")
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise TalismanError(f"{path} has two columns named {twice[0]!r}. Rename one.")

    files = _Files(image_paths, root)
    attributes: dict[str, dict[str, str]] = {}
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise TalismanError(
                f"{path}, row {number}, has more cells than the header. Put its values in quotes."
            )
        values = {
            name: unicodedata.normalize("NFC", " ".join(cell.split()))
            for name, cell in zip(header, cells, strict=False)
            if name and cell
        }
        name = cells[header.index(file_column)] if values.pop(file_column, "") else ""
        matches = files.named(name)
        if len(matches) > 1:
            raise TalismanError(
                f"{path}, row {number}: {name} could be {' or '.join(matches[:3])}. Write its full path."
            )
        for match in matches:
            merged = attributes.setdefault(match, {})
            for key, value in values.items():
                if merged.setdefault(key, value) != value:
                    raise TalismanError(
                        f"{path}, row {number}: {name} has {key} {value!r}, but an earlier row says "
                        f"{merged[key]!r}. Keep one."
                    )
    if image_paths and not attributes:
        say(f"No row of {path} names a file in {root}, so no image has attributes.")
    return attributes


def _check_size(path: Path, size: int) -> None:
    if size > MAX_SIDECAR_BYTES:
        raise TalismanError(
            f"{path} is larger than the limit of {MAX_SIDECAR_BYTES // 2**20:,} MiB, unpacked. "
            "Leave out old rows, and columns that no setting uses."
        )


class _Files:
    def __init__(self, paths: Sequence[str], root: str) -> None:
        self._root = _plain(root).rstrip("/")
        self._exact = {_plain(path): path for path in paths}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for plain in self._exact:
            name = posixpath.basename(plain).casefold()
            for key in {name, posixpath.splitext(name)[0]}:
                self._by_name[key].append(plain)

    def named(self, written: str) -> list[str]:
        name = _plain(written).removeprefix("./")
        if exact := self._exact.get(name) or self._exact.get(f"{self._root}/{name}"):
            return [exact]
        file = posixpath.basename(name)
        candidates = self._by_name.get(file.casefold(), [])
        if "/" in name:
            # Another machine's path ends as ours does from the root on. A file that is merely of the same
            # name, in another camera's folder, is not the one meant.
            folder = f"/{posixpath.dirname(name)}".casefold()
            candidates = [path for path in candidates if self._agrees(posixpath.dirname(path), folder)]
        elif suffix_of(file) in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            candidates = [path for path in candidates if path.endswith(f"/{file}")] or candidates
        return [self._exact[path] for path in candidates]

    def _agrees(self, ours: str, theirs: str) -> bool:
        inside = ours.removeprefix(self._root) or f"/{posixpath.basename(self._root)}"
        return theirs.endswith(inside.casefold()) or ours.casefold().endswith(theirs)


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace("\\", "/").replace("\N{NO-BREAK SPACE}", " "))


def _column_name(text: str) -> str:
    return re.sub(r"\s+", "_", unicodedata.normalize("NFC", text.strip().lower()))


def _file_column(header: list[str]) -> str | None:
    return next((name for name in FILE_COLUMNS if name in header), None)


def _read_csv(path: Path) -> tuple[list[str], list[Row]]:
    """The header is the first row that has a file column and another; that settles the separator too."""
    lines = io.StringIO(path.read_text(encoding="utf-8-sig").replace("\0", "")).readlines()
    for start, line in enumerate(lines[:_MOST_TITLE_ROWS]):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [_column_name(cell) for cell in cells]
            if _file_column(header) and len(header) > 1:
                reader = csv.reader(
                    lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True
                )
                rows = [
                    (number, [cell.strip() for cell in row]) for number, row in enumerate(reader, start + 2)
                ]
                return header, rows
    return [], []


def _read_parquet(path: Path) -> tuple[list[str], list[Row]]:
    schema = pq.read_schema(path)
    flat = (item.name for item in schema if not pa.types.is_nested(item.type))
    names = [name for name in flat if not name.startswith("__index_level_")]  # from pandas
    # A few bytes of Parquet can stand for any number of repeats, so those are counted before they are unpacked.
    with pq.ParquetFile(path, read_dictionary=names) as file:
        _check_size(path, 8 * file.metadata.num_rows * len(names))
        _check_size(path, sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)))
        table = file.read(names)
    texts = (part for column in table.columns for part in column.chunks if pa.types.is_dictionary(part.type))
    _check_size(
        path, sum(pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0 for part in texts)
    )
    columns = [column.cast(pa.string()).fill_null("").to_pylist() for column in table.columns]
    rows = ([cell.strip() for cell in row] for row in zip(*columns, strict=True))
    return [_column_name(name) for name in table.column_names], list(enumerate(rows, start=1))
