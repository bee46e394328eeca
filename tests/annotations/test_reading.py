import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from talisman.annotations.boxes import CLIPPED, DROPPED, RESCALED, REVERSED
from talisman.annotations.reading import read_dataset
from talisman.media.images import load_image
from talisman.support.errors import TalismanError
from tests.annotations.support import boxes_of, coco, column_by_name, write, write_image

CAR = ("car", 10, 5, 20, 15)


def read_coco(folder, images, **options):
    return read_dataset(write(folder / "labels.json", coco(images, **options)))


@pytest.mark.parametrize(
    ("bbox", "expected", "note"),
    [
        ((30, 20, -20, -15), [("car", 10, 5, 30, 20)], REVERSED),
        ((-5, 40, 200, 20), [("car", 0, 40, 100, 50)], CLIPPED),
        ((10, 5, 0, 15), [], DROPPED),
        ((100, 5, 10, 15), [], DROPPED),
        ((float("nan"), 5, 10, 15), [], DROPPED),
    ],
)
def test_boxes_are_mended_or_dropped_and_counted(tmp_path, bbox, expected, note):
    write_image(tmp_path / "a.jpg")
    reading = read_coco(tmp_path, {"a.jpg": [("car", *bbox)]})
    assert (boxes_of(reading.dataset), reading.notes) == (expected, [f"{note}: 1"])


def test_a_scaled_image_scales_its_boxes_and_one_of_another_shape_is_skipped(tmp_path):
    write_image(tmp_path / "a.jpg", (50, 25))
    other = write_image(tmp_path / "b.jpg", (50, 100))
    reading = read_coco(tmp_path, {"a.jpg": [CAR], "b.jpg": [CAR]})
    assert boxes_of(reading.dataset) == [("car", 5, 2.5, 15, 10)]
    assert f"{RESCALED}: 1" in reading.notes
    assert reading.skipped == [(str(other), "it is 50x100, but its labels are for an image of 100x50")]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_without_exif_rotation_still_frame_their_object(tmp_path, orientation):
    stored, exif = Image.new("L", (100, 50)), Image.Exif()
    stored.paste(255, (10, 5, 30, 20))
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    upright, _ = load_image(tmp_path / "a.png")
    assert boxes_of(read_coco(tmp_path, {"a.png": [CAR]}).dataset) == [("car", *upright.getbbox())]


@pytest.mark.parametrize("declared", [(50, 100), (100, 50)])
def test_boxes_drawn_upright_stay(tmp_path, declared):
    write_image(tmp_path / "a.jpg", orientation=6)
    reading = read_coco(tmp_path, {"a.jpg": [("car", 10, 60, 20, 30)]}, size=declared)
    assert boxes_of(reading.dataset) == [("car", 10, 60, 30, 90)]


def test_bad_images_are_set_aside_and_the_rest_is_read(tmp_path):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "empty.jpg", "")
    reading = read_coco(tmp_path, {name: [CAR] for name in ("a.jpg", "empty.jpg", "gone.jpg")})
    assert len(reading.dataset) == reading.dataset.boxes.num_rows == 1
    assert reading.skipped == [
        (f"{tmp_path}/empty.jpg", "the file is empty"),
        ("gone.jpg", "the image was not found"),
    ]


def test_one_image_in_both_splits_is_test(tmp_path):
    shutil.copy(write_image(tmp_path / "a.jpg"), tmp_path / "b.jpg")
    write(tmp_path / "train.json", coco({"a.jpg": [CAR]}))
    write(tmp_path / "test.json", coco({"b.jpg": [CAR]}))
    reading = read_dataset(tmp_path)
    assert column_by_name(reading.dataset, "split") == {"b.jpg": "test"}
    assert reading.dataset.boxes.num_rows == 1
    assert reading.notes == [
        "images in both splits, kept for test only: 1",
        f"duplicate images, each kept once: 1 (such as {tmp_path}/a.jpg = {tmp_path}/b.jpg)",
    ]


@pytest.mark.parametrize(
    ("written", "file"),
    [
        ("day 1/it's $HOME <script>.jpg", "day 1/it's $HOME <script>.jpg"),
        ("100%25.jpg", "100%25.jpg"),
        ("café.jpg", unicodedata.normalize("NFD", "café.jpg")),
        ("a.JPG", "a.jpg"),
        ("left\\a.jpg", "left/a.jpg"),
        ("C:\\Users\\someone\\left\\a.jpg", "left/a.jpg"),
        ("/mnt/other/a.jpg", "images/a.jpg"),
        ("../a.jpg", "../a.jpg"),
        ("images/0a1b2c3d-a.jpg", "a.jpg"),
    ],
)
def test_where_images_are_found(tmp_path, written, file):
    image = write_image(tmp_path / "set" / file).resolve()
    dataset = read_coco(tmp_path / "set", {written: [('"é" $x <script>', 1, 1, 5, 5)]}).dataset
    assert (list(dataset.paths.values()), dataset.classes) == ([str(image)], ['"é" $x <script>'])


@pytest.mark.parametrize("missing", ["left/a.jpg", "a.png", "0a1b2c3d-a.jpg"])
def test_a_missing_image_does_not_take_anothers_file(tmp_path, missing):
    write_image(tmp_path / "a.jpg")
    reading = read_coco(tmp_path, {missing: [("bus", 1, 1, 5, 5), CAR], "a.jpg": [CAR]})
    assert (reading.dataset.classes, reading.skipped[0].file) == (["car"], missing)


def test_a_listed_file_that_is_not_an_image_is_skipped(tmp_path):
    write_image(tmp_path / "a.jpg")
    np.save(tmp_path / "b.npy", np.zeros(3))
    assert "not a whole JPEG" in read_coco(tmp_path, {"a.jpg": [CAR], "b.npy": [CAR]}).skipped[0].reason


def test_no_image_at_all_says_where_it_looked(tmp_path):
    with pytest.raises(TalismanError, match=f"'a.jpg', looked in {tmp_path}"):
        read_coco(tmp_path, {"a.jpg": [CAR]})
