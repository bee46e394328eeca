from datetime import UTC, datetime

import pytest

from talisman.annotations.formats.label_studio import read_tasks
from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import annotation, boxes_of, rectangle, task, write, write_image

CAR, BUS = rectangle("car"), rectangle("bus")
SKIP = {"was_cancelled": True}
PLACE = {"x": 10, "y": 10, "width": 20, "height": 30}


@pytest.mark.parametrize(
    ("results", "corners"),
    [
        ([CAR], (10, 5, 30, 20)),
        ([{**CAR, "type": "RectangleLabels"}], (10, 5, 30, 20)),
        ([rectangle(x=50, rotation=90)], (35, 5, 50, 25)),  # 20 by 15 pixels, about its top left corner
        (
            [{"type": "polygonlabels", "value": {"points": [[5, 8], [9, 4]], "polygonlabels": ["car"]}}],
            (5, 2, 9, 4),
        ),
        (
            [
                {"id": "r", "type": "rectangle", "value": PLACE},
                {"id": "r", "type": "labels", "value": {**PLACE, "labels": ["car"]}},
            ],
            (10, 5, 30, 20),
        ),
    ],
)
def test_shapes(tmp_path, results, corners):
    write_image(tmp_path / "a.jpg")
    file = write(tmp_path / "export.json", [task("a.jpg", annotation(*results))])
    assert boxes_of(read_dataset(file).dataset) == [("car", *corners)]


@pytest.mark.parametrize(
    ("content", "status", "classes"),
    [
        (task("a.jpg"), "untouched", []),
        (task("a.jpg", drafts=[annotation(CAR)], predictions=[annotation(CAR)]), "untouched", []),
        (task("a.jpg", annotation()), "empty", []),
        (task("a.jpg", annotation(rectangle(rectanglelabels=[]))), "unmarked", []),
        (task("a.jpg", annotation({"type": "keypointlabels", "value": {"x": 1, "y": 1}})), "unmarked", []),
        (task("a.jpg", annotation(CAR, **SKIP)), "rejected", []),
        (task("a.jpg", annotation(CAR), annotation(by=2, day=2, **SKIP)), "labeled", ["car"]),
        (task("a.jpg", annotation(BUS, day=2), annotation(CAR)), "labeled", ["bus"]),
        (task("a.jpg", annotation(CAR), annotation(CAR, by=2)), "labeled", ["car"]),
        (task("a.jpg", annotation(CAR, ground_truth=True), annotation(BUS, by=2, day=2)), "labeled", ["car"]),
        (task("a.jpg", annotation(CAR), annotation(BUS, by=2, day=2)), "untouched", []),
    ],
)
def test_status(content, status, classes):
    (record,) = read_tasks([content], "project 1").images
    assert (record.status, [box.label for box in record.boxes]) == (status, classes)


def test_a_file_keeps_the_latest_of_a_disputed_task_and_says_so(tmp_path):
    content = [task("a.jpg", annotation(BUS, by=2, day=2), annotation(CAR))]
    labels = read_labels(write(tmp_path / "export.json", content))
    assert (labels.images[0].boxes[0].label, labels.images[0].disputed) == ("bus", True)
    assert "labelled differently" in labels.notes[0]


def test_id_and_time():
    content = task("", annotation(CAR, day=3), data={"photo": "s3://b/a.png", "talisman_image_id": "f" * 32})
    (record,) = read_tasks([content], "project 1").images
    assert (record.name, record.image_id) == ("s3://b/a.png", "f" * 32)
    assert record.updated_at == datetime(2026, 3, 3, 9, tzinfo=UTC)


def test_only_finished_tasks_join_a_dataset(tmp_path):
    states = {"a": [annotation(CAR)], "b": [annotation()], "c": [], "d": [annotation(**SKIP)]}
    for name in states:
        write_image(tmp_path / f"{name} 1.jpg")
    write(
        tmp_path / "export.json", [task(f"/data/upload/3/0a1b2c3d-{n}_1.jpg", *a) for n, a in states.items()]
    )
    reading = read_dataset(tmp_path)
    assert list(reading.dataset.paths.values()) == [str(tmp_path / "a 1.jpg"), str(tmp_path / "b 1.jpg")]
    assert reading.notes == ["untouched images, left out: 1", "rejected images, left out: 1"]


def test_json_min_is_refused_with_the_fix(tmp_path):
    with pytest.raises(TalismanError, match="Export as JSON"):
        read_labels(write(tmp_path / "a.json", [{"image": "a.jpg", "annotator": 1, "annotation_id": 1}]))
