import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from tests.annotations.support import boxes_of, write, write_image


def labelme(*shapes, name="..\\old\\renamed.jpg"):
    shapes = [{"label": "car", "group_id": None, "flags": {}, **shape} for shape in shapes]
    return {"shapes": shapes, "imagePath": name, "imageData": None, "imageWidth": 100, "imageHeight": 50}


@pytest.mark.parametrize(
    ("kind", "points"),
    [
        ("rectangle", [[30, 25], [10, 5]]),
        ("rectangle", [[10, 5], [30, 5], [30, 25], [10, 25]]),
        ("rotation", [[20, 5], [30, 15], [20, 25], [10, 15]]),
        ("circle", [[20, 15], [26, 23]]),
        ("mask", [[10, 5], [29, 24]]),
        (None, [[10, 5], [30, 5], [20, 25]]),
    ],
)
def test_shapes(tmp_path, kind, points):
    dot = {"shape_type": "point", "points": [[1, 1]]}
    write(tmp_path / "a.json", labelme({"shape_type": kind, "points": points}, dot))
    write(tmp_path / "classes.txt", "car")
    write_image(tmp_path / "a.png")
    reading = read_dataset(tmp_path)
    assert boxes_of(reading.dataset) == [("car", 10, 5, 30, 25)]
    assert reading.notes == ["shapes that are not boxes, passed over: 1"]


def test_groups_scores_and_difficult_boxes(tmp_path):
    parts = [{"points": [[x, 5], [x + 5, 5], [x, 25]], "group_id": 0} for x in (10, 25)]
    guess = {"shape_type": "rectangle", "points": [[1, 1], [9, 9]], "score": 0.4, "difficult": True}
    (record,) = read_labels(write(tmp_path / "a.json", labelme(*parts, guess))).images
    assert record.boxes == [("car", 10, 5, 30, 25, False, False, None), ("car", 1, 1, 9, 9, True, False, 0.4)]
