"""The files that a dataset is read from, with their hashes: what DVC depends on in place of a folder."""

import json
import posixpath
from pathlib import Path

import pyarrow as pa

from talisman.annotations.labels import read_tree
from talisman.annotations.locating import locate_images
from talisman.annotations.tree import Tree
from talisman.media.scan import READER_VERSION, FileStat, absolute, examine_files, stat_file
from talisman.media.walking import list_folder
from talisman.support.errors import TalismanError
from talisman.support.files import digest_file, digest_values, printable, write_text

SCAN_CACHE = "scan.parquet"  # in `cache_dir`; give it to `read_dataset` too, and images are hashed once
MANIFEST = pa.schema([("name", pa.string()), ("path", pa.string()), ("digest", pa.string())])


def dataset_files(path: Path, cache_dir: Path, or_crops: bool = False) -> pa.Table:
    """Every label file and image that `read_dataset(path)` depends on, sorted by name.

    The last answer is kept with the folders that were listed and the files that were read for it.
    While those look the same, nothing is opened.
    """
    memo = cache_dir / f"dataset-{digest_values(absolute(path))}.json"
    try:
        last = json.loads(memo.read_bytes())
        listings = {folder: list_folder(folder) for folder in last["folders"]}
        if last["state"] == _state(listings, [stat_file(file) for file in last["files"]]):
            return pa.table(last["manifest"], MANIFEST)
    except (OSError, ValueError, KeyError, TypeError):
        pass  # absent or damaged

    with Tree(path) as tree:
        labels = read_tree(tree, or_crops)
        images = [
            stat_file(image) for image in sorted({image for _, image in locate_images(tree, labels).found})
        ]
    digests = {file.path: file.digest for file in examine_files(images, cache_dir / SCAN_CACHE)}
    try:
        digests.update({file: digest_file(Path(file)) for file in labels.files})
    except OSError as error:
        raise TalismanError(f"{error.filename} went away while it was being read. Run again.") from error
    root = tree.given if Path(tree.given).is_dir() else posixpath.dirname(tree.given)
    rows = sorted((_relative(file, root), file, digest) for file, digest in digests.items() if digest)
    manifest = {
        column: [printable(row[index]) for row in rows] for index, column in enumerate(MANIFEST.names)
    }

    listings = {folder: names for folder, names in tree.listings.items() if not tree.in_archive(folder)}
    stats = [*tree.files_read.values(), *images]
    if all(digests.values()):  # an image that would not open may open next time
        watched = {"folders": list(listings), "files": [stat.path for stat in stats]}
        write_text(memo, json.dumps({**watched, "state": _state(listings, stats), "manifest": manifest}))
    return pa.table(manifest, MANIFEST)


def _state(listings: dict[str, dict[str, bool]], stats: list[FileStat]) -> str:
    return digest_values(READER_VERSION, listings, stats)


def _relative(file: str, root: str) -> str:
    return file[len(root) + 1 :] if file.startswith(f"{root}/") else posixpath.relpath(file, root)
