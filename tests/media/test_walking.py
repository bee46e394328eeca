"""Which files of a folder are seen, and what is said of the others."""

import os

import pytest

from talisman.annotations.reading import read_dataset
from talisman.annotations.tree import Tree
from talisman.media import scan, walking
from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.inbox import scan_inbox
from talisman.media.scan import list_files, scan_images
from talisman.support.parquet import read_table, write_table
from tests.annotations.support import coco, write, write_image


def names_seen(root):
    """By the scan of an inbox, and by the label readers, which must agree."""
    names = [os.path.relpath(file.path, root) for file in list_files(root, IMAGE_SUFFIXES)]
    assert names == [
        os.path.relpath(file, root) for file in Tree(root).walk(str(root)) if file.endswith(".jpg")
    ]
    return names


def test_in_a_web_of_links_each_folder_is_seen_once_by_its_own_name(tmp_path):
    for camera in range(10):
        write(tmp_path / f"c{camera}/deep/a.jpg", "1")
        (tmp_path / f"c{camera}/self").symlink_to("self")
        (tmp_path / f"a-link{camera}").symlink_to(f"c{camera}/deep")
        for other in range(10):
            (tmp_path / f"c{camera}/see{other}").symlink_to(f"../c{other}")
    assert names_seen(tmp_path) == [f"c{camera}/deep/a.jpg" for camera in range(10)]


@pytest.mark.parametrize("place", [".", "camera"])
def test_only_talismans_own_files_are_passed_over(tmp_path, place):
    theirs = ["a.jpg", "data/b.jpg", "out/c.jpg", "out/runs/d.jpg"]
    ours = [
        f"{folder}/e.jpg" for folder in (".talisman", "ledger", "batches", "exports", "runs", "dvc_plots")
    ]
    ours += ["out/.talisman/f.jpg", "sent/.talisman-export", "sent/images/g.jpg", "params.yaml", "dvc.yaml"]
    for name in theirs + ours:
        write(tmp_path / place / name, "1")
    assert names_seen(tmp_path) == [os.path.normpath(f"{place}/{name}") for name in theirs]
    assert names_seen(tmp_path / place / "sent") == ["images/g.jpg"]


def test_an_export_is_read_where_there_are_no_other_labels(tmp_path):
    write(tmp_path / "sent/.talisman-export", "")
    write(tmp_path / "sent/labels.json", coco({"a.jpg": [("car", 1, 1, 9, 9)]}))
    write_image(tmp_path / "sent/a.jpg")
    assert read_dataset(tmp_path).dataset.classes == ["car"]
    write(tmp_path / "labels.json", coco({"sent/a.jpg": [("bus", 1, 1, 9, 9)]}))
    assert read_dataset(tmp_path).dataset.classes == ["bus"]


def test_a_closed_folder_is_named(tmp_path, monkeypatch):
    write(tmp_path / "labels.json", coco({"a.jpg": [("car", 1, 1, 9, 9)]}))
    write_image(tmp_path / "a.jpg")
    closed, scandir = str(write_image(tmp_path / "rear/b.jpg").parent), os.scandir

    def refusing(folder):  # permissions do not stop root, who often runs the tests
        if folder == closed:
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(walking.os, "scandir", refusing)
    found = scan_inbox(str(tmp_path), tmp_path / ".talisman")
    assert found.skipped == [(closed, "the folder cannot be read (Permission denied)")]
    assert closed in read_dataset(tmp_path).notes[0]


def test_odd_names_and_unread_types_are_named_and_counted(tmp_path, capsys):
    write_image(tmp_path / "a.avif")
    write(tmp_path / os.fsdecode(b"stra\xdfe/b.jpg"), "1")
    for name in (os.fsdecode(b"caf\xe9.mp4"), "c.DNG", "notes.txt"):
        write(tmp_path / name, "1")
    found = scan_inbox(str(tmp_path), tmp_path / ".talisman")
    found.report_skipped()
    said = capsys.readouterr().err
    assert found.images.num_rows == 1
    assert "4 media files (1 avif, 1 dng not read, 1 mp4, 1 jpg); set aside 3" in said
    assert (said.count("rename it"), said.count("c.DNG: .dng files are not read")) == (2, 1)


def test_the_first_releases_cache_is_kept_but_for_what_is_read_differently(tmp_path, monkeypatch):
    files = [scan.stat_file(str(write_image(tmp_path / name))) for name in ("a.jpg", "b.png", "c.tif")]
    cache = tmp_path / "cache.parquet"
    right = scan_images(files, cache)
    table = read_table(cache).drop_columns("reader_version")
    rows = table.to_pylist()
    rows[1]["problem"], rows[2]["width"] = "it is not a whole JPEG", 5
    write_table(cache, table.from_pylist(rows, table.schema))
    opened, read = [], scan.read_image_bytes
    monkeypatch.setattr(scan, "read_image_bytes", lambda path: opened.append(path) or read(path))
    assert scan_images(files, cache) == scan_images(files, cache) == right
    assert sorted(opened) == [file.path for file in files[1:]]


def test_the_images_that_a_filter_leaves_out_are_kept_apart(tmp_path):
    front, rear = (str(write_image(tmp_path / name)) for name in ("a.jpg", "b.jpg"))
    sidecar = write(tmp_path / "side.csv", "file,camera\na.jpg,front\nb.jpg,rear")
    found = scan_inbox(str(tmp_path), tmp_path / ".talisman", 1, sidecar, {"camera": ["front"]})
    assert (found.images["path"].to_pylist(), found.filtered["path"].to_pylist()) == ([front], [rear])
