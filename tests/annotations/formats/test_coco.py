import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.annotations.records import Box
from talisman.support.errors import TalismanError
from tests.annotations.support import coco, column_by_name, write, write_image

CAR = ("car", 10, 5, 20, 15)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"id": 0, "iscrowd": None}, Box("car", 10, 5, 30, 20)),
        ({"image_id": "0", "category_id": "0", "iscrowd": "0"}, Box("car", 10, 5, 30, 20)),
        ({"image_id": 0.0, "bbox": ["10", "5.0", 20, 15]}, Box("car", 10, 5, 30, 20)),
        ({"iscrowd": 1}, Box("car", 10, 5, 30, 20, crowd=True)),
        ({"ignore": 1}, Box("car", 10, 5, 30, 20, difficult=True)),
        ({"bbox": [], "segmentation": [[1, 2, 9, 4, 5, 8]]}, Box("car", 1, 2, 9, 8)),
        ({"attributes": {"rotation": 90}}, Box("car", 12.5, 2.5, 27.5, 22.5)),
    ],
)
def test_annotations(tmp_path, fields, expected):
    (record,) = read_labels(write(tmp_path / "a.json", coco({"a.jpg": [CAR]}, **fields))).images
    assert record.boxes == [pytest.approx(expected)]


def test_classes_go_by_name_in_the_official_layout(tmp_path):
    for subset, ids in (("train2017", {"car": 1, "bus": 90}), ("val2017", {"bus": 1, "car": 3})):
        content = coco({f"{subset}.jpg": [CAR]}, category_id=ids["car"])
        content["categories"] = [{"id": id_, "name": name} for name, id_ in ids.items()]
        write(tmp_path / f"annotations/instances_{subset}.json", content)
        write(tmp_path / f"annotations/person_keypoints_{subset}.json", coco({"b.jpg": [CAR]}))
        write_image(tmp_path / f"{subset}/{subset}.jpg")
    reading = read_dataset(tmp_path)
    assert reading.dataset.boxes["label"].to_pylist() == ["car", "car"]
    assert column_by_name(reading.dataset, "split") == {"train2017.jpg": "train", "val2017.jpg": "test"}
    assert reading.skipped == []


@pytest.mark.parametrize(
    ("test_boxes", "splits"),
    [
        ([CAR], {"train": "train", "valid": "train", "test": "test"}),
        ([], {"train": "train", "valid": "test"}),
    ],
)
def test_roboflow(tmp_path, test_boxes, splits):
    for subset in ("train", "valid", "test"):
        content = coco({f"{subset}.jpg": test_boxes if subset == "test" else [CAR]})
        content["categories"].append({"id": 9, "name": "vehicles", "supercategory": "none"})
        write(tmp_path / subset / "_annotations.coco.json", content)
        write_image(tmp_path / subset / f"{subset}.jpg")
    dataset = read_dataset(tmp_path).dataset
    assert dataset.classes == ["car"]
    assert column_by_name(dataset, "split") == {f"{name}.jpg": split for name, split in splits.items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["annotations"][0].update(category_id=5), "annotation 1: no category has the id 5"),
        (lambda file: file["annotations"][0].update(bbox=[1, 2, "x", 4]), r"annotation 1, bbox\.2: .*'x'"),
        (lambda file: file["images"].append(file["images"][0]), "two images have the id 0"),
        (lambda file: file["categories"].append({"id": 0, "name": "bus"}), "two classes have the id 0"),
        (lambda file: file.pop("categories"), "categories: Field required"),
    ],
)
def test_mistakes(tmp_path, change, message):
    content = coco({"a.jpg": [CAR]})
    change(content)
    with pytest.raises(TalismanError, match=message):
        read_labels(write(tmp_path / "a.json", content))
