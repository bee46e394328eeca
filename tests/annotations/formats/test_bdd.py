import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import bdd_frame, boxes_of, column_by_name, write, write_image

LANE = {"category": "lane", "poly2d": [{"vertices": [[0, 0], [9, 9]]}], "box2d": None}


@pytest.mark.parametrize("pattern", ["labels/det_20/det_{}.json", "labels/bdd100k_labels_images_{}.json"])
def test_a_download_with_other_tasks_labels(tmp_path, pattern):
    for split in ("train", "val"):
        frame = bdd_frame(f"{split}.jpg", attributes={"timeofday": "night"}, videoName=f"{split}-clip")
        write(tmp_path / pattern.format(split), [frame])
        write_image(tmp_path / f"images/100k/{split}/{split}.jpg")
    write(tmp_path / "labels/lane/polygons/lane_train.json", "never opened")
    write(tmp_path / "labels/box_track_20/train/clip.json", [bdd_frame("clip-1.jpg")])
    dataset = read_dataset(tmp_path).dataset
    assert column_by_name(dataset, "split") == {"train.jpg": "train", "val.jpg": "test"}
    assert column_by_name(dataset, "video") == {"train.jpg": "train-clip", "val.jpg": "val-clip"}
    assert dataset.attribute("timeofday").to_pylist() == ["night", "night"]
    assert boxes_of(read_dataset(tmp_path / pattern.format("val")).dataset) == [("car", 10, 5, 30, 20)]


def test_the_2018_labels_with_a_file_for_each_image(tmp_path):
    content = {
        "name": "a",
        "frames": [{"objects": bdd_frame("")["labels"]}],
        "attributes": {"weather": "rainy"},
    }
    write(tmp_path / "labels/100k/train/a.json", content)
    write_image(tmp_path / "images/100k/train/a.jpg")
    dataset = read_dataset(tmp_path).dataset
    assert column_by_name(dataset, "attributes") == {"a.jpg": [("weather", "rainy")]}
    assert boxes_of(dataset) == [("car", 10, 5, 30, 20)]


def test_tracking_frames_are_in_their_clips_folder(tmp_path):
    file = write(tmp_path / "labels/box_track_20/val/clip.json", [bdd_frame("1.jpg", videoName="clip")])
    image = write_image(tmp_path / "images/track/val/clip/1.jpg")
    assert list(read_dataset(file).dataset.paths.values()) == [str(image)]


@pytest.mark.parametrize("fields", [{}, {"labels": None}, {"labels": []}, {"labels": [LANE]}])
def test_a_frame_without_boxes_is_kept(tmp_path, fields):
    write(
        tmp_path / "scalabel.json",
        {"frames": [{"name": "a.jpg", **fields}, bdd_frame("b.jpg")], "config": {}},
    )
    write_image(tmp_path / "a.jpg")
    write_image(tmp_path / "b.jpg")
    assert [record.status for record in read_labels(tmp_path).images] == ["unmarked", "labeled"]
    reading = read_dataset(tmp_path)
    assert (len(reading.dataset), reading.dataset.classes) == (2, ["car"])
    assert reading.notes == (["shapes that are not boxes, passed over: 1"] if fields.get("labels") else [])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"crowd": True}, (False, True)),
        ({"ignored": True}, (True, False)),
        ({"crowd": "false"}, (False, False)),
    ],
)
def test_flags(tmp_path, flags, expected):
    frame = bdd_frame("a.jpg")
    frame["labels"][0]["attributes"] = flags
    (box,) = read_labels(write(tmp_path / "a.json", [frame])).images[0].boxes
    assert (box.difficult, box.crowd) == expected


def test_lanes_alone_are_refused_with_the_cause(tmp_path):
    with pytest.raises(TalismanError, match=r"holds no boxes.*not boxes, passed over: 1"):
        read_dataset(write(tmp_path / "a.json", [{"name": "a.jpg", "labels": [LANE]}]))
