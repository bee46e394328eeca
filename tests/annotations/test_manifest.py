import shutil

import pytest

from talisman.annotations import manifest
from talisman.annotations.manifest import dataset_files
from talisman.support.files import digest
from tests.annotations.support import bdd_frame, write, write_image

LABELS = "labels/det_20/det_train.json"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "data"
    write(root / LABELS, [bdd_frame(name) for name in ("a.jpg", "b.jpg", "late.jpg")])
    for name in ("a", "b", "unlabelled"):
        write_image(root / f"images/100k/train/{name}.jpg")
    return root


def digests(path, tmp_path):
    return {row["name"]: row["digest"] for row in dataset_files(path, tmp_path / "cache").to_pylist()}


def test_names_and_digests_are_the_same_elsewhere(root, tmp_path):
    names = ["images/100k/train/a.jpg", "images/100k/train/b.jpg", LABELS]
    expected = {name: digest((root / name).read_bytes()) for name in names}
    assert digests(root, tmp_path) == expected
    assert digests(shutil.copytree(root, tmp_path / "copy"), tmp_path) == expected


def test_a_label_file_brings_the_images_outside_its_folder(root, tmp_path):
    table = dataset_files(root / LABELS, tmp_path / "cache")
    assert table["name"][0].as_py() == "../../images/100k/train/a.jpg"
    assert table["path"][0].as_py() == f"{root}/images/100k/train/a.jpg"


def test_nothing_is_parsed_when_nothing_changed(root, tmp_path, monkeypatch):
    before = digests(root, tmp_path)
    monkeypatch.delattr(manifest, "Tree")
    assert digests(root, tmp_path) == before


def test_a_damaged_cache_is_rebuilt(root, tmp_path):
    before = digests(root, tmp_path)
    for file in (tmp_path / "cache").iterdir():
        write(file, "[]")
    assert digests(root, tmp_path) == before


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("images/100k/train/a.jpg", lambda path: write_image(path, (20, 20))),
        ("images/100k/train/a.jpg", lambda path: write(path, "")),
        ("images/100k/train/a.jpg", lambda path: path.unlink()),
        ("images/100k/train/late.jpg", write_image),
        (LABELS, lambda path: write(path, [bdd_frame("a.jpg", "bus"), bdd_frame("b.jpg")])),
        ("labels/det_20/det_val.json", lambda path: write(path, [bdd_frame("c.jpg")])),
    ],
)
def test_changes_are_noticed(root, tmp_path, name, change):
    before = digests(root, tmp_path)
    change(root / name)
    assert {changed for changed, _ in before.items() ^ digests(root, tmp_path).items()} == {name}
