import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import boxes_of, column_by_name, write, write_image

ROW = "1 0.2 0.25 0.2 0.3"
BUS = ("bus", 10, 5, 30, 20)


def write_flat(root, rows, names="car\nbus\n"):
    write(root / "classes.txt", names)
    write(root / "labels/a.txt", rows)
    write_image(root / "images/a.jpg")
    return root


@pytest.mark.parametrize(
    "rows",
    [ROW, f"\ufeff\r\n{ROW} \r\n\r\n", f"{ROW} 0.97", "1.0\t2e-1 .25 0.2 0.3", "1 0.1 0.1 0.3 0.2 0.15 0.4"],
)
@pytest.mark.parametrize("given", [".", "labels", "labels/a.txt", "classes.txt"])
def test_rows(tmp_path, rows, given):
    assert boxes_of(read_dataset(write_flat(tmp_path, rows) / given).dataset) == [BUS]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", r"line 1: .*classes\.txt names no class 2"),
        (f"{ROW}\n1 20 12 20 15", "line 2: 20 is not a fraction"),
        ("1 0,5 0,5 0,1 0,1", "'0,5'"),
        ("1 0.5 0.5", "expected a class and then"),
    ],
)
def test_mistakes(tmp_path, rows, message):
    with pytest.raises(TalismanError, match=message):
        read_labels(write_flat(tmp_path, rows))


@pytest.mark.parametrize(
    "paths",
    [
        "train: images/train\nval: images/val",
        "path: /home/someone/data\ntrain: images/train\nval: [images/val/]\ntest:",
        "train: C:\\data\\images\\train\nval: C:\\data\\images\\val",
        "train: ../images/train\nval: ../images/val",
        "train: train.txt\nval: val.txt",
    ],
)
@pytest.mark.parametrize("names", ["[no, bus]", "{1: bus, 0: car}"])
def test_ultralytics(tmp_path, paths, names):
    write(tmp_path / "data.yaml", f"{paths}\nnames: {names}\n")
    write(tmp_path / "train.txt", "./images/train/a.jpg\n./images/train/background.jpg\n")
    write(tmp_path / "val.txt", "D:\\data\\images\\val\\b.jpg\n")
    for name in ("train/a", "val/b"):
        write(tmp_path / f"labels/{name}.txt", ROW)
        write_image(tmp_path / f"images/{name}.jpg")
    write_image(tmp_path / "images/train/background.jpg")
    dataset = read_dataset(tmp_path).dataset
    assert column_by_name(dataset, "split") == {"a.jpg": "train", "background.jpg": "train", "b.jpg": "test"}
    assert boxes_of(dataset) == [BUS, BUS]


def test_a_split_that_cannot_be_found_is_reported(tmp_path):
    write(write_flat(tmp_path, ROW) / "data.yaml", "train: images\nval: elsewhere\nnames: [car, bus]")
    assert read_dataset(tmp_path).notes == ["paths for val that lead nowhere, passed over: 1"]


def test_the_training_set_named_twice_is_not_a_test_set(tmp_path):
    write(write_flat(tmp_path, ROW) / "data.yaml", "train: images\nval: ./images/\nnames: [car, bus]")
    assert column_by_name(read_dataset(tmp_path).dataset, "split") == {"a.jpg": "train"}


def test_darknet(tmp_path):
    write(tmp_path / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n")
    write(tmp_path / "obj.names", "car\nbus\n")
    write(tmp_path / "train.txt", "data/obj_train_data/a.jpg\ndata/obj_train_data/gone.jpg\n")
    write(tmp_path / "obj_train_data/a.txt", ROW)
    write(tmp_path / "obj_train_data/gone.txt", ROW)
    write_image(tmp_path / "obj_train_data/a.jpg")
    reading = read_dataset(tmp_path)
    assert boxes_of(reading.dataset) == [BUS]
    assert reading.skipped == [("gone", "the image was not found")]


def test_keypoints_are_not_a_polygon(tmp_path):
    write(
        write_flat(tmp_path, f"{ROW} 0.9 0.9 0.8 0.8") / "data.yaml", "names: [car, bus]\nkpt_shape: [2, 2]"
    )
    assert boxes_of(read_dataset(tmp_path).dataset) == [BUS]


def test_a_blank_line_among_the_names_is_ambiguous(tmp_path):
    with pytest.raises(TalismanError, match=r"classes\.txt, line 1: a blank line"):
        read_labels(write_flat(tmp_path, ROW, names="\ncar\nbus\n"))


def test_class_names_are_needed(tmp_path):
    write(tmp_path / "a/b/c/d/a.txt", ROW)
    with pytest.raises(TalismanError, match=r"put data\.yaml or classes\.txt"):
        read_labels(tmp_path)
