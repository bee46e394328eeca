"""Datasets as other tools and people lay them out, and boxes as converters leave them."""

import os

import numpy as np
import pytest
from pycocotools import mask as masks

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import (
    bdd_frame,
    boxes_of,
    coco,
    cvat,
    cvat_box,
    voc,
    voc_object,
    write,
    write_image,
)

CAR = ("car", 10, 5, 30, 20)
ROW = "0 0.2 0.25 0.2 0.3"
DETECTION = {"label": "car", "bounding_box": [0.1, 0.1, 0.2, 0.3]}


def car_xml(name="a.jpg", label="car"):
    return voc(name, voc_object(label))


def read(root, files, images, given="."):
    """Image -> its split and boxes."""
    for name, content in files.items():
        write(root / name, content)
    for name in images:
        write_image(root / name)
    dataset = read_dataset(root / given).dataset
    return {
        os.path.relpath(row["path"], root): (row["split"], boxes_of(dataset.only([row["image_id"]])))
        for row in dataset.images.to_pylist()
    }


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.xml": car_xml()},
        {"labels.json": coco({"a.jpg": [("car", 10, 5, 20, 15)]})},
        {"labels.json": [bdd_frame("a.jpg")]},
        {"labels.xml": cvat({"a.jpg": cvat_box()})},
        {"obj.names": "car", "images.txt": "data/a.jpg", "data/a.txt": ROW},
        {"classes.txt": "car", "labels/a.txt": ROW},
        {"labels.json": {"classes": ["car"], "labels": {"a": [{**DETECTION, "label": 0}], "b": None}}},
        {"labels.json": {"classes": ["car"], "labels": {"a": [{**DETECTION, "label": "0"}]}}},
        {
            "metadata.json": {"name": "yard"},
            "samples.json": {
                "samples": [
                    {
                        "filepath": "data/a.jpg",
                        "ground_truth": {"_cls": "Detections", "detections": [DETECTION]},
                        "predictions": {"_cls": "Detections", "detections": [DETECTION] * 2},
                    }
                ]
            },
        },
    ],
)
def test_fiftyones_exports(tmp_path, files):
    assert read(tmp_path, files, ["data/a.jpg"]) == {"data/a.jpg": (None, [CAR])}


@pytest.mark.parametrize(
    ("labels", "images"), [("annotations", "images"), ("Annotations", "jpegImages"), ("xml", "IMG")]
)
def test_equal_names_in_nested_folders(tmp_path, labels, images):
    files = {f"{labels}/day/{name}/1.xml": car_xml("1.jpg", name) for name in ("car", "bus")}
    found = read(
        tmp_path, files, [f"{images}/day/{name}/1.jpg" for name in ("car", "bus")] + [f"{images}/1.jpg"]
    )
    assert found == {f"{images}/day/{name}/1.jpg": (None, [(name, *CAR[1:])]) for name in ("car", "bus")}


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: images/train\nval: images/val\nnames: [car]"},
        {
            "data.yaml": "train: H:/yard/sets/train.txt\nvalidation: sets/val.txt\nnames: [car]",
            "sets/train.txt": "H:\\yard\\images\\train\\a.jpg",
            "sets/val.txt": "./images/val/b.jpg",
        },
    ],
)
def test_yolo_in_other_letter_case(tmp_path, files):
    labels = {"Labels/train/a.TXT": ROW, "Labels/VAL/B.txt": ROW}
    found = read(tmp_path, files | labels, ["Images/Train/a.JPG", "Images/Val/b.jpg"])
    assert found == {"Images/Train/a.JPG": ("train", [CAR]), "Images/Val/b.jpg": ("test", [CAR])}


@pytest.mark.parametrize("lists", ["imagesets/main", "ImageSets"])
def test_voc_lists_in_other_places(tmp_path, lists):
    files = {f"annotations/{camera}/1.xml": car_xml("1.jpg") for camera in "ab"}
    files |= {f"{lists}/Train.txt": "C:\\set\\images\\A\\1.jpg", f"{lists}/val.txt": "b/1"}
    found = read(tmp_path, files, ["images/a/1.jpg", "images/b/1.jpg"])
    assert found == {"images/a/1.jpg": ("train", [CAR]), "images/b/1.jpg": ("test", [CAR])}


def test_coco_folders_in_other_letter_case(tmp_path):
    labels = coco({f"{camera}/1.jpg": [("car", 10, 5, 20, 15)] for camera in "ab"})
    images = ["Images/A/1.jpg", "Images/B/1.JPG"]
    assert read(tmp_path, {"labels.json": labels}, images) == dict.fromkeys(images, (None, [CAR]))


@pytest.mark.parametrize("given", [".", "labels"])
def test_two_images_with_one_stem_share_their_labels(tmp_path, given):
    images = ["images/a.jpg", "images/a.avif"]
    found = read(tmp_path, {"classes.txt": "car", "labels/a.txt": ROW}, images, given)
    assert found == dict.fromkeys(images, (None, [CAR]))


@pytest.mark.parametrize("paths", ["train: imgaes/trian", "train: images/train\nval: images/vall"])
def test_a_mistyped_split_is_refused(tmp_path, paths):
    files = {"data.yaml": f"{paths}\nnames: [car]", "labels/train/a.txt": ROW, "labels/val/b.txt": ROW}
    with pytest.raises(TalismanError, match=r"data\.yaml, \w+: 'im.*leads to no images"):
        read(tmp_path, files, ["images/train/a.jpg", "images/val/b.jpg"])


def test_an_image_of_a_type_that_is_not_read_is_named_so(tmp_path):
    read(tmp_path, {"classes.txt": "car", "a.txt": ROW, "b.txt": ROW, "b.CR2": "raw"}, ["a.jpg"])
    assert [(file, ".cr2 files are not read" in why) for file, why in read_dataset(tmp_path).skipped] == [
        ("b", True)
    ]


def segmentations():
    mask = np.zeros((50, 100), np.uint8, order="F")
    mask[5:20, 10:30] = 1
    packed = {"size": [50, 100], "counts": masks.encode(mask)["counts"].decode()}
    return [
        packed,
        [packed],
        {"size": [50, 100], "counts": [505, *[15, 35] * 19, 15, 3530]},
        [10, 5, 30, 5, 30, 20],
    ]


@pytest.mark.parametrize("segmentation", segmentations())
@pytest.mark.parametrize("bbox", [[], [0, 0, 0, 0]])
def test_a_mask_with_no_box(tmp_path, segmentation, bbox):
    labels = coco({"a.jpg": [("car", *bbox)]}, segmentation=segmentation)
    assert read(tmp_path, {"labels.json": labels}, ["a.jpg"]) == {"a.jpg": (None, [CAR])}


@pytest.mark.parametrize("counts", ["PPPPPP1", "é!", [10**6, 5], [-1, 5], [2**70]])
def test_a_damaged_mask(tmp_path, counts):
    labels = coco({"a.jpg": [("car",)]}, segmentation={"size": [50, 100], "counts": counts})
    with pytest.raises(TalismanError, match="annotation 1"):
        read_labels(write(tmp_path / "labels.json", labels))


@pytest.mark.parametrize(
    "files",
    [
        {"labels.json": coco({"a.jpg": [("car", 0.1, 0.1, 0.2, 0.3)]})},
        {"labels.json": coco({"a.jpg": [("car", 10, 5, 20, 15), ("car", 0.1, 0.1, 0.2, 0.3)]})},
        {"a.xml": voc("a.jpg", voc_object("car", (0.1, 0.1, 0.3, 0.4)))},
    ],
)
def test_fractions_never_become_a_box_under_a_pixel(tmp_path, files):
    assert read(tmp_path, files, ["a.jpg"]) == {"a.jpg": (None, [CAR])}
    assert len(read_dataset(tmp_path).notes) == 1


def test_fractions_that_are_centres_are_refused(tmp_path):
    with pytest.raises(TalismanError, match="centre"):
        read(tmp_path, {"labels.json": coco({"a.jpg": [("car", 0.8, 0.5, 0.4, 0.2)]})}, ["a.jpg"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", coco({"a.jpg": [("car", 10, 5, 20, 15)]}, score=0.5)),
        ("a.xml", voc("a.jpg", voc_object(extra="<confidence>0.5</confidence>"))),
        ("a.json", [{"name": "a.jpg", "labels": [{**bdd_frame("")["labels"][0], "score": 0.5}]}]),
    ],
)
def test_a_confidence_is_kept(tmp_path, name, content):
    assert read_labels(write(tmp_path / name, content)).images[0].boxes[0].score == 0.5


def test_a_list_of_coco_results_is_refused_as_model_output(tmp_path):
    write(tmp_path / "a.json", [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5}])
    with pytest.raises(TalismanError, match="a model's output"):
        read_labels(tmp_path)
