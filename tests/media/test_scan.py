import os
import shutil

import pytest

from talisman.media import scan
from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.scan import list_files, scan_images
from talisman.support.errors import TalismanError
from talisman.support.files import digest, open_filesystem
from talisman.support.parquet import read_table
from tests.annotations.support import write, write_image

FILES = [
    "b.JPG",
    "a/c.png",
    "a/._c.png",
    ".hidden/d.jpg",
    "notes.txt",
    "out/.talisman-export",
    "out/e.jpg",
    ".talisman",
]


def scan_folder(folder, cache=None):
    return scan_images(list_files(folder, IMAGE_SUFFIXES), cache)


def test_listing_a_folder(tmp_path):
    root = tmp_path / "root"
    for name in [*FILES, "../elsewhere/f.jpg"]:
        write(root / name, "123")
    (root / "a/loop").symlink_to(root)
    (root / "link").symlink_to(tmp_path / "elsewhere")
    (root / "dangling.jpg").symlink_to("nowhere")
    found = [(file.path, file.size) for file in list_files(root, IMAGE_SUFFIXES)]
    assert found == [(f"{root}/{name}", 3) for name in ("a/c.png", "b.JPG", "link/f.jpg")]


def test_listing_a_url(tmp_path):
    url = f"memory://{tmp_path.name}"
    filesystem, root = open_filesystem(url)
    for name in FILES:
        filesystem.pipe_file(f"{root}/{name}", b"123")
    assert [file.path for file in list_files(f"{url}/", IMAGE_SUFFIXES)] == [f"{url}/a/c.png", f"{url}/b.JPG"]


@pytest.mark.parametrize("prefix", ["", "memory://"])
def test_a_missing_folder(tmp_path, prefix):
    with pytest.raises(TalismanError, match="There is no folder"):
        list_files(f"{prefix}{tmp_path}/gone", IMAGE_SUFFIXES)


def with_thumbnail(content):
    """An end-of-image marker inside the header, as an embedded thumbnail has."""
    return content[:2] + b"\xff\xe5\x00\x04\xff\xd9" + content[2:]


@pytest.mark.parametrize(
    ("suffix", "change", "reason"),
    [
        (".jpg", lambda content: content + b"trailing bytes", None),
        (".jpg", with_thumbnail, None),
        (".jpg", lambda content: b"", "empty"),
        (".jpg", lambda content: content[:-500], "cut off"),
        (".jpg", lambda content: content[:-500] + bytes(5000), "cut off"),
        (".jpg", lambda content: with_thumbnail(content)[:-500] + bytes(5000), "cut off"),
        (".jpg", lambda content: b"<html>Not found</html>", "not a whole JPEG"),
        (".png", lambda content: content + b"trailing bytes", None),
        (".png", lambda content: content[:-500], "cut off"),
        (".bmp", lambda content: content[:-500], "cut off"),
    ],
)
def test_damaged_files_are_set_aside_by_name(tmp_path, suffix, change, reason):
    write_image(tmp_path / "good.jpg")
    path = write_image(tmp_path / f"a{suffix}")
    write(path, change(path.read_bytes()))
    result = scan_folder(tmp_path)
    assert result.images.num_rows == (1 if reason else 2)
    assert [(file, reason in why) for file, why in result.skipped] == ([(str(path), True)] if reason else [])


def test_one_image_under_two_names(tmp_path):
    second = write_image(tmp_path / "b.jpg", orientation=6)
    first = shutil.copy(second, tmp_path / "a.jpg")
    result, image_id = scan_folder(tmp_path), digest(second.read_bytes())
    assert result.ids == {str(first): image_id, str(second): image_id}
    row = {"image_id": image_id, "path": str(first), "width": 50, "height": 100}
    assert result.images.to_pylist() == [{**row, "split": None, "video": None, "attributes": []}]


def test_a_name_that_is_not_utf8(tmp_path):
    write_image(tmp_path / "a.jpg").rename(tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    assert "rename it" in scan_folder(tmp_path, tmp_path / "cache.parquet").skipped[0].reason


def test_the_cache_spares_known_files_and_is_rebuilt_when_damaged(tmp_path, monkeypatch):
    opened, read = [], scan.read_image_bytes
    monkeypatch.setattr(scan, "read_image_bytes", lambda path: opened.append(path) or read(path))
    cache, image = tmp_path / "cache.parquet", write_image(tmp_path / "a.jpg")
    write(tmp_path / "b.jpg", "")
    first = scan_folder(tmp_path, cache)
    assert (scan_folder(tmp_path, cache), len(opened)) == (first, 2)
    write(cache, "damaged")
    assert (scan_folder(tmp_path, cache), len(opened)) == (first, 4)
    write_image(image, (20, 20))
    assert (scan_folder(tmp_path, cache).images["width"].to_pylist(), len(opened)) == ([20], 5)


@pytest.mark.parametrize(("forget_others", "remembered"), [(False, 2), (True, 1)])
def test_files_that_have_left_can_be_forgotten(tmp_path, forget_others, remembered):
    cache = tmp_path / "cache.parquet"
    for name in ("a.jpg", "b.jpg"):
        scan_images([scan.stat_file(str(write_image(tmp_path / name)))], cache, forget_others)
    assert read_table(cache).num_rows == remembered
