"""The files of a dataset, in a folder or a zip file.

Readers look at files only through a `Tree`. It lists each folder once, and remembers what was listed
and read, which is exactly what the result depends on.
"""

import json
import posixpath
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree
from ruamel.yaml import YAMLError

from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.scan import FileStat, absolute, stat_file, suffix_of
from talisman.media.walking import enter_path, list_folder, walk
from talisman.support.errors import TalismanError
from talisman.support.yaml_text import MAX_YAML_BYTES, parse_yaml

MAX_LABEL_BYTES = 2 * 2**30  # BDD100K's largest file has about half of that
MAX_ZIP_RATIO = 200  # label files shrink 5 to 50 times
MAX_FOLDER_DEPTH = 6

_ALWAYS_SAFE_TO_UNZIP = 16 * 2**20


class Tree:
    def __init__(self, path: str | Path) -> None:
        self.given = absolute(path)
        if not Path(self.given).exists():
            raise TalismanError(f"There is no file or folder {self.given}. Check the path.")
        self.listings: dict[str, dict[str, bool]] = {}  # folder -> name -> whether that is a folder
        self.files_read: dict[str, FileStat] = {}
        self.memo: dict[Any, Any] = {}  # for what a format works out once for many files
        self._errors: dict[str, OSError] = {}  # of the folders that could not be listed
        self._spellings: dict[str, dict[str, list[str]]] = {}  # folder -> folded name -> names
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._archive: zipfile.ZipFile | None = None
        self.is_folder = Path(self.given).is_dir()
        if not self.is_folder and suffix_of(self.given) == ".zip":
            self._mount_archive()

    def __enter__(self) -> "Tree":
        return self

    def __exit__(self, *_: object) -> None:
        if self._archive:
            self._archive.close()

    def in_archive(self, path: str) -> bool:
        return self._archive is not None and f"{path}/".startswith(f"{self.given}/")

    def entries(self, folder: str) -> dict[str, bool]:
        """Name -> whether it is a folder. A folder that is absent or closed to us is empty."""
        if folder not in self.listings:
            self.listings[folder] = list_folder(folder, self._errors)
        return self.listings[folder]

    @property
    def closed(self) -> list[str]:
        """The folders of the dataset that could not be entered."""
        closed = (folder for folder, error in self._errors.items() if isinstance(error, PermissionError))
        return [folder for folder in closed if f"{folder}/".startswith(f"{self.given}/")]

    def respelled(self, path: str) -> str:
        """The path as it is on disk, where it differs only in letter case or in how accents are encoded."""
        folder, name = posixpath.split(path)
        if not name:
            return path
        if not self.entries(folder):
            folder = self.respelled(folder)
        if name not in self.entries(folder):
            if folder not in self._spellings:
                self._spellings[folder] = defaultdict(list)
                for other in self.entries(folder):
                    self._spellings[folder][_folded(other)].append(other)
            names = self._spellings[folder].get(_folded(name), [])
            name = names[0] if len(names) == 1 else name
        return posixpath.join(folder, name)

    def is_file(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return self.entries(folder).get(name) is False and not (self.is_folder and path == self.given)

    def walk(self, folder: str, with_exports: bool = False) -> list[str]:
        """The files below `folder`, in order, without hidden ones and Talisman's own."""
        files = walk(folder, self.entries, max_depth=MAX_FOLDER_DEPTH, with_exports=with_exports)
        return sorted(files, key=lambda file: file.split("/"))

    def read(self, path: str, limit: int = MAX_LABEL_BYTES) -> bytes:
        member = self._members.get(path)
        if not member:
            self.files_read[path] = stat_file(path)
        if (member.file_size if member else self.files_read[path].size) > limit:
            raise TalismanError(f"{path} is larger than the limit of {limit // 2**20:,} MiB. Split it.")
        try:
            return self._archive.read(member) if self._archive and member else Path(path).read_bytes()
        except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise TalismanError(f"Cannot read {path}: {error}.") from error

    def lines(self, path: str) -> list[str]:
        try:
            return [line.strip() for line in self.read(path).decode("utf-8-sig").splitlines()]
        except UnicodeDecodeError as error:
            raise TalismanError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error

    def parse(self, path: str) -> Any:
        """The content of a JSON, XML or YAML file; None for any other."""
        suffix = suffix_of(path)
        try:
            if suffix == ".json":
                return json.loads(self.read(path))
            if suffix == ".xml":
                return ElementTree.fromstring(self.read(path))
            if suffix in (".yaml", ".yml"):
                return parse_yaml(
                    self.read(path, MAX_YAML_BYTES), "base"
                )  # a class may be named `no` or `007`
        except MemoryError as error:
            raise TalismanError(f"{path} is too large for the memory at hand. Split it.") from error
        except DefusedXmlException as error:
            raise TalismanError(f"{path} declares XML entities, which are refused. Remove them.") from error
        except RecursionError as error:
            raise TalismanError(f"{path} is nested hundreds of levels deep, as no label file is.") from error
        except UnicodeDecodeError as error:
            raise TalismanError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        except (ValueError, LookupError, TypeError, AssertionError, ParseError, YAMLError) as error:
            cause = " ".join(str(error).split())
            raise TalismanError(
                f"{path} is not valid {suffix[1:].upper()}: {cause}. Correct it, or export it again."
            ) from error
        return None

    def _mount_archive(self) -> None:
        """Make the zip file look like a folder of the same name."""
        self.files_read[self.given] = stat = stat_file(self.given)
        try:
            archive = zipfile.ZipFile(self.given)
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise TalismanError(
                f"{self.given} is not a whole zip file ({error}). Export it again."
            ) from error
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        unpacked = sum(item.file_size for item in members if suffix_of(item.filename) not in IMAGE_SUFFIXES)
        # Python unpacks the other methods without regard to the size that the archive declares.
        bounded = all(item.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for item in members)
        if not bounded or unpacked > max(_ALWAYS_SAFE_TO_UNZIP, MAX_ZIP_RATIO * stat.size):
            archive.close()
            raise TalismanError(
                f"{self.given} unpacks to over {MAX_ZIP_RATIO} times its size, or is not packed "
                "with Deflate. If you trust it, unzip it and give the folder."
            )
        self._archive, self.is_folder = archive, True
        for member in members:
            parts = posixpath.normpath("/" + member.filename.replace("\\", "/")).strip("/").split("/")
            self._members[enter_path(self.listings, self.given, parts)] = member


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
