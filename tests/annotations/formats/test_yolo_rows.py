"""Rows with more than a box. In each, the right box is `CONE`."""

from collections import Counter

import numpy as np
import pytest

from talisman.annotations.formats.yolo_rows import Row, layout_of, read_row
from talisman.annotations.labels import read_labels
from talisman.annotations.reading import MODEL_OUTPUT, read_dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import write, write_image

CONE = (0.3, 0.3, 0.5, 0.7)
BOX = "0.4 0.5 0.2 0.4"
KEYPOINTS = np.random.default_rng(0).uniform(CONE[:2], CONE[2:], (17, 2)).round(3)
ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
SHAPES = {
    "box": BOX,
    "triangle": "0.3 0.3 0.5 0.3 0.4 0.7",
    "rotated box": "0.4 0.3 0.5 0.5 0.4 0.7 0.3 0.5",
    "outline": " ".join(f"{0.4 + 0.1 * np.cos(a):.4f} {0.5 + 0.2 * np.sin(a):.4f}" for a in ANGLES),
    "flagged keypoints": f"{BOX} 0.32 0.35 2 0.48 0.35 1 0 0 0 0.9 0.9 2.000000",
    "hidden keypoints": f"{BOX} 0 0 0 0 0 0",
    "one keypoint": f"{BOX} 0.4 0.4 2",
    "bare keypoints": BOX + "".join(f" {x} {y}" for x, y in KEYPOINTS),
    "predicted keypoints": BOX + "".join(f" {x} {y} 0.97" for x, y in KEYPOINTS),
}
ENDINGS = {"": None, "0.91": 0.91, "7": None, "0.91 7": 0.91, "7 0.91": 0.91, "0.91 12.0": 0.91}


def boxes(root, rows, settings=""):
    write(root / "data.yaml", f"names: [cone]\n{settings}")
    write(root / "labels/a.txt", "\n".join(f"0 {row}" for row in rows))
    (record,) = read_labels(root).images
    return [(tuple(round(value, 3) for value in box[1:5]), box.score) for box in record.boxes]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ending", ENDINGS)
def test_any_shape_with_any_ending(tmp_path, shape, ending):
    assert boxes(tmp_path, [f"{SHAPES[shape]} {ending}"]) == [(CONE, ENDINGS[ending])]


def test_shapes_mixed_in_one_file(tmp_path):
    rows = [SHAPES[name] for name in ("box", "triangle", "outline", "flagged keypoints", "rotated box")]
    assert boxes(tmp_path, rows) == [(CONE, None)] * 5


def test_the_first_track_is_known_by_the_others(tmp_path):
    assert boxes(tmp_path, [f"{BOX} 0.9 1", f"{BOX} 0.8 2", f"{BOX} 0.7"]) == [
        (CONE, s) for s in (0.9, 0.8, 0.7)
    ]


@pytest.mark.parametrize(
    ("row", "corners"),
    [
        ("0 0 1 0 1 1 0 1", (0, 0, 1, 1)),
        ("0.2 0.5 0.6 0.5 0.6 1 0.2 1", (0.2, 0.5, 0.6, 1)),
        ("0.5 0.5 0.6 0.5 0.6 0.6 0.5 0.6", (0.5, 0.5, 0.6, 0.6)),
    ],
)
def test_polygons_that_look_like_something_else(tmp_path, row, corners):
    assert boxes(tmp_path, [row]) == [(corners, None)]


@pytest.mark.parametrize(
    ("row", "settings", "expected"),
    [
        (f"{BOX} 0.35 0.4 0.45 0.6", "kpt_shape: [2, 2]", (CONE, None)),
        (f"{BOX} 0.35 0.4 0.45 0.6", "task: segment", ((0.2, 0.4, 0.45, 0.6), None)),
        (f"{BOX} 0.91 1", "task: detect", (CONE, 0.91)),
    ],
)
def test_what_is_ambiguous_is_refused_until_the_settings_say(tmp_path, row, settings, expected):
    with pytest.raises(TalismanError, match=r"a\.txt, line 1: these numbers could be .*kpt_shape"):
        boxes(tmp_path, [row])
    assert boxes(tmp_path, [row], settings) == [expected]


def test_model_output_is_noted_and_classes_are_declared(tmp_path):
    write(tmp_path / "classes.txt", "cone\nbin")
    write(tmp_path / "a.txt", f"0 {BOX} 0.03")
    write_image(tmp_path / "a.jpg")
    assert read_labels(tmp_path).classes == ["bin", "cone"]
    assert read_dataset(tmp_path).notes == [f"{MODEL_OUTPUT}: 1"]


def random_row(random, keypoints):
    """A row and its box: a polygon around a centre, or else a box with that many keypoints."""
    size = random.uniform(0.03, 0.5, 2)
    centre = random.uniform(size / 2, 1 - size / 2)
    if keypoints:
        points = centre + size * random.uniform(-0.5, 0.5, (keypoints, 2))
        return [*centre, *size, *points.flat], (*(centre - size / 2), *(centre + size / 2))
    count = random.integers(4, 30)
    angles = (np.arange(count) + random.uniform(0, 0.9, count)) * 2 * np.pi / count + random.uniform(0, 7)
    points = centre + size * random.uniform(0.2, 0.5, (count, 1)) * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    return list(points.flat), (*points.min(axis=0), *points.max(axis=0))


def outcomes(keypoints, row_count, trials):
    random, seen = np.random.default_rng(0), Counter()
    for _ in range(trials):
        made = [random_row(random, keypoints) for _ in range(row_count)]
        rows = [Row("a.txt", 1, tuple(map(float, values)), False) for values, _ in made]
        try:
            layout = layout_of(rows, None, "")
            right = np.allclose([read_row(row, layout)[0] for row in rows], [box for _, box in made])
            seen["right" if right else "wrong"] += 1
        except TalismanError:
            seen["refused"] += 1
    return seen


@pytest.mark.parametrize("keypoints", [0, 2, 4, 17])
def test_random_datasets_are_never_misread(keypoints):
    seen = outcomes(keypoints, row_count=10, trials=50)
    assert not seen["wrong"]
    assert seen["right"] == 50 or keypoints in (2, 4)
