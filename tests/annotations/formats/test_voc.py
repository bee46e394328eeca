import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import boxes_of, column_by_name, voc, voc_object, write, write_image

HEAD = (
    "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
)


def write_year(root, lists, annotated):
    for name, stems in lists.items():
        write(root / f"ImageSets/Main/{name}.txt", "\r\n".join(stems))
        for stem in stems:
            write_image(root / f"JPEGImages/{stem}.jpg")
    write(root / "ImageSets/Main/boat_test.txt", "a -1\n")
    for stem in annotated:
        write(root / f"Annotations/{stem}.xml", voc(f"{stem}.jpg"))
        write_image(root / f"JPEGImages/{stem}.jpg")


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (voc_object(corners=(1, 1, 100, 50)), [("boat", 0, 0, 100, 50)]),
        (voc_object(corners=(0, 0, 10, 10)), [("boat", 0, 0, 10, 10)]),
        (voc_object(corners=(11.5, " 6.25 ", 30, 20)), [("boat", 10.5, 5.25, 30, 20)]),
        (voc_object(corners=(30, 20, 11, 6)), [("boat", 10, 5, 30, 20)]),
        (voc_object(" person\n", extra=HEAD), [("person", 10, 5, 30, 20)]),
        (voc_object() + voc_object(corners=(5, 5, 5, 9)), [("boat", 10, 5, 30, 20)]),
    ],
)
def test_boxes(tmp_path, objects, expected):
    write_image(tmp_path / "a.jpg")
    assert boxes_of(read_dataset(write(tmp_path / "a.xml", voc("a.jpg", objects))).dataset) == expected


def test_difficult_boxes_are_kept_but_are_not_objects(tmp_path):
    write_image(tmp_path / "a.jpg")
    write(
        tmp_path / "a.xml", voc("a.jpg", voc_object() + voc_object("cat", extra="<difficult>1</difficult>"))
    )
    dataset = read_dataset(tmp_path).dataset
    assert dataset.classes == ["boat", "cat"]
    assert dataset.objects["label"].to_pylist() == ["boat"]


def test_2007_and_2012_together(tmp_path):
    write_year(tmp_path / "VOC2007", {"train": "a", "val": "b", "trainval": "ab", "test": "c"}, "abc")
    # f is of the action task; g, h and i are test images, of which g has a partial file.
    write_year(tmp_path / "VOC2012", {"train": "d", "val": "e", "trainval": "de", "test": "ghi"}, "defg")
    reading = read_dataset(tmp_path)
    splits = {f"{stem}.jpg": "test" if stem == "c" else "train" for stem in "abcde"}
    assert column_by_name(reading.dataset, "split") == splits
    assert reading.notes == ["annotation files in no list of ImageSets/Main, left out: 2"]
    alone = read_dataset(tmp_path / "VOC2012").dataset
    assert column_by_name(alone, "split") == {"d.jpg": "train", "e.jpg": "test"}


def test_renamed_files_go_by_their_own_name(tmp_path):
    write_image(tmp_path / "images/old.jpg")
    write_image(tmp_path / "images/new.PNG")
    write(tmp_path / "annotations/new.xml", voc("old.jpg", size=(0, 0)))
    assert column_by_name(read_dataset(tmp_path).dataset, "width") == {"new.PNG": 100}


def test_a_decimal_comma_is_refused_by_place(tmp_path):
    with pytest.raises(TalismanError, match=r"a\.xml, object 1, xmin: .*'1,5'"):
        read_labels(write(tmp_path / "a.xml", voc("a.jpg", voc_object(corners=("1,5", 1, 9, 9)))))
