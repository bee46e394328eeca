import json
import pickle
import shutil

import numpy as np
import pytest

from talisman.data.tables import Dataset
from talisman.detection.predictions.reading import read_predictions
from talisman.support.errors import TalismanError
from talisman.support.files import digest

NAMES = ["car", "bus", "bike"]
BUS = ("a", "bus", 20, 10, 60, 50, 0.75)
BUS_ROW = "1 0.2 0.3 0.2 0.4"


def table(**paths):
    rows = [{"image_id": key, "path": path, "width": 200, "height": 100} for key, path in paths.items()]
    return Dataset.from_rows(rows, []).images


IMAGES = table(a="/pool/a.jpg", b="/pool/b.v2.png", seven="/pool/0007.jpg")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder


def rows(predictions):
    return [
        tuple(round(value, 3) if isinstance(value, float) else value for value in row.values())
        for row in predictions.detections.to_pylist()
    ]


def result(image_id="a", category_id=1, **others):
    return {
        "image_id": image_id,
        "category_id": category_id,
        "bbox": [20, 10, 40, 40],
        "score": 0.75,
        **others,
    }


def annotations(width=200, height=100):
    return {
        "images": [
            {"id": 7, "file_name": "a.jpg", "width": width, "height": height},
            {"id": 8, "file_name": "b.v2.png"},
        ],
        "categories": [{"id": 9, "name": "car"}, {"id": 4, "name": "bus"}],
    }


RUNS = {
    "text": ({"labels/a.txt": f"{BUS_ROW} 0.75\n", "classes.txt": "car\nbus\nbike\n"}, {"a"}),
    "text from Windows, tracked, with an empty file": (
        {"a.txt": f"\ufeff\r\n{BUS_ROW} 0.75 12\r\n", "b.v2.txt": "", "data.yaml": "names: {0: car, 1: bus}"},
        {"a", "b"},
    ),
    "json": (
        {"predictions.json": [result(category_id=2, file_name="a.jpg")], "d.yaml": "names: [car, bus]"},
        {"a"},
    ),
    "coco": (
        {"r.bbox.json": [result(7, 4)], "r.segm.json": [result(7, 4)], "v.json": annotations()},
        {"a", "b"},
    ),
    "coco of larger copies": (
        {"r.json": [result("7", 4, bbox=[40, 20, 80, 80])], "v.json": annotations(400, 200)},
        {"a", "b"},
    ),
    "inferencer": (
        {
            "preds/a.json": {"labels": [1], "scores": [0.75], "bboxes": [[20, 10, 60, 50]]},
            "preds/0007.json": {"labels": [], "scores": [], "bboxes": []},
            "coco.names": "car\nbus",
        },
        {"a", "seven"},
    ),
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", RUNS)
def test_every_format_gives_the_same_box_and_says_which_images_were_run(name, zipped, tmp_path):
    files, seen = RUNS[name]
    path = write(tmp_path / "run", files)
    if zipped:
        path = shutil.make_archive(path, "zip", path)
    found = read_predictions(path, IMAGES)
    assert (rows(found), found.seen, found.has_scores) == ([BUS], seen, True)


def test_an_image_without_a_file_was_run_only_if_something_shows_it(tmp_path):
    write(tmp_path, {**RUNS["text"][0], "b.v2.jpg": "drawn on", "0007.jpg": "the image itself"})
    unchanged = digest(b"the image itself")
    images = table(a="/pool/a.jpg", b="/pool/b.v2.png", **{unchanged: "/pool/0007.jpg"})
    found = read_predictions(tmp_path / "labels", images)
    assert found.seen == {"a", "b"}
    assert read_predictions(tmp_path, images, ran_on=["a", unchanged]).seen == {"a", unchanged}


@pytest.mark.parametrize("name", ["labels", "predictions.json"])
def test_a_run_may_find_nothing(name, tmp_path):
    (tmp_path / name).mkdir() if name == "labels" else write(tmp_path, {name: []})
    found = read_predictions(tmp_path, IMAGES, classes=NAMES, ran_on=["b"])
    assert (rows(found), found.seen, found.classes) == ([], {"b"}, NAMES)


@pytest.mark.parametrize(
    ("used", "first", "labels"),
    [([0, 1], None, ["car", "bus"]), ([1, 3], None, ["car", "bike"]), ([1], 0, ["bus"]), ([1], 1, ["car"])],
)
def test_the_first_class_id_is_proved_or_given(used, first, labels, tmp_path):
    write(tmp_path, {"predictions.json": [result(7, category_id) for category_id in used]})
    found = read_predictions(tmp_path, IMAGES, classes=NAMES, first_class_id=first)
    assert [row[:2] for row in rows(found)] == [("seven", label) for label in labels]


CAR_ROW = "0 0.7 0.5 0.2 0.2"


@pytest.mark.parametrize(
    ("lines", "scores"),
    [
        ([f"{BUS_ROW} 0.9", f"{CAR_ROW} 0.5"] * 3, [0.9, 0.5]),
        ([f"{BUS_ROW} 0.9"] * 2, [0.9]),
        ([f"{BUS_ROW} 0.9", f"{CAR_ROW} 0.5", "1 0.201 0.3 0.2 0.4 0.8"], [0.8]),  # by other weights
        ([BUS_ROW, CAR_ROW, f"{BUS_ROW} 0.9", f"{CAR_ROW} 0.5"], [0.9, 0.5]),  # now with `save_conf`
        ([f"{CAR_ROW} 0.5", f"{BUS_ROW} 0.9"], [0.9, 0.5]),  # one run, in another order
        ([f"{BUS_ROW} 1", f"{CAR_ROW} 0.5"], [1, 0.5]),
    ],
)
def test_of_appended_runs_the_last_counts(lines, scores, tmp_path):
    found = read_predictions(write(tmp_path, {"a.txt": "\n".join(lines)}), IMAGES, classes=NAMES)
    assert [row[-1] for row in rows(found)] == scores
    assert found.has_scores


@pytest.mark.parametrize("lines", [[BUS_ROW], [f"{BUS_ROW} 1"], [f"{BUS_ROW} 1", f"{CAR_ROW} 17"]])
def test_a_track_is_not_a_score(lines, tmp_path):
    found = read_predictions(write(tmp_path, {"a.txt": "\n".join(lines)}), IMAGES, classes=NAMES)
    assert [row[-1] for row in rows(found)] == [1] * len(lines)
    assert not found.has_scores


def test_one_name_in_two_folders_needs_its_folder(tmp_path):
    images = table(front="/pool/front/a.jpg", rear="/pool/rear/a.jpg", side="/pool/side/b.jpg")
    flat = write(tmp_path / "flat", {"a.txt": BUS_ROW})
    with pytest.raises(TalismanError, match=r"could be for /pool/front/a\.jpg or /pool/rear/a\.jpg"):
        read_predictions(flat, images, classes=NAMES)
    assert read_predictions(flat, images, classes=NAMES, ran_on=["rear"]).seen == {"rear"}
    nested = write(tmp_path / "nested", {"rear/labels/a.txt": BUS_ROW, "front/labels/b.txt": CAR_ROW})
    found = read_predictions(nested, images, classes=NAMES)
    assert (found.seen, found.unmatched) == ({"rear"}, ["front/b"])
    assert read_predictions(nested / "rear", images, classes=NAMES).seen == {"rear"}


def test_an_exported_copy_is_known_by_the_id_in_its_name(tmp_path):
    image_id = digest(b"")
    write(tmp_path, {f"a_{image_id}.txt": BUS_ROW})
    assert read_predictions(tmp_path, table(**{image_id: "/x.jpg"}), classes=NAMES).seen == {image_id}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"predictions.json": [result(file_name="a.jpg")]}, "class 1 could be 'bus' or 'car'"),
        ({"predictions.json": [result(category_id=0), result(category_id=3)]}, "class 3, which has no name"),
        ({"results.json": [result(7)]}, "mean nothing without the annotation file"),
        (
            {"r.json": [result(7, 4)], "v.json": annotations(), "w.json": annotations(2, 1)},
            "could be results for",
        ),
        ({"r.json": [result(7, 4)], "v.json": annotations(100, 200)}, "100x200, but upright it is 200x100"),
        ({"predictions.json": [result("a", 0, score=75)]}, "detection 1, score"),
        ({"predictions.json": [result("a", 0, bbox=[0.1, 0.1, 0.5, 0.5])]}, "in fractions"),
        ({"predictions.json": [result("a", 0, bbox=[500, 10, 90, 90])]}, "far outside"),
        ({"predictions.json": [result("z", 0)]}, "None of the 1 images"),
        ({"val/predictions.json": [], "val2/predictions.json": []}, "several runs"),
        ({"one/labels/a.txt": BUS_ROW, "two/labels/a.txt": CAR_ROW}, "different predictions"),
        ({"a.txt": "1 20 10 40 40 0.5"}, "line 1: the box is not in fractions"),
        ({"a.txt": "1 nan 0.1 0.1 0.1"}, "line 1: the box is not in fractions"),
        ({"a.txt": f"{BUS_ROW} 0.1 0.2 0.3 0.4"}, "outlines and keypoints"),
        ({"a.txt": f"{BUS_ROW} 87.5"}, "neither a score"),
        ({"a.json": {"labels": [1], "scores": [], "bboxes": []}}, "differ in length"),
        ({"notes.txt": "nothing"}, "holds no predictions"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_cause(files, message, tmp_path):
    with pytest.raises(TalismanError, match=message):
        read_predictions(write(tmp_path, files), IMAGES, classes=NAMES)


def test_classes_are_never_taken_from_afar_or_from_files_that_disagree(tmp_path):
    write(tmp_path, {"data.yaml": "names: [a, b]", "run/labels/a.txt": BUS_ROW})
    with pytest.raises(TalismanError, match="nothing beside it names them"):
        read_predictions(tmp_path / "run/labels", IMAGES)
    write(tmp_path, {"run/data.yaml": "names: [a, b]", "run/classes.txt": "b\na"})
    with pytest.raises(TalismanError, match="list different classes"):
        read_predictions(tmp_path / "run/labels", IMAGES)
    assert rows(read_predictions(tmp_path / "run", IMAGES, classes=tmp_path / "data.yaml"))[0][1] == "b"


def test_a_pickle_is_refused_by_name(tmp_path):
    (tmp_path / "out.pkl").write_bytes(pickle.dumps([]))
    with pytest.raises(TalismanError, match=r"out\.pkl is a pickle"):
        read_predictions(tmp_path / "out.pkl", IMAGES)


@pytest.mark.parametrize("seed", range(5))
def test_random_boxes_come_back_however_often_the_run_was_repeated(seed, tmp_path):
    random = np.random.default_rng(seed)
    corners = np.sort(random.uniform(0, 1, (20, 2, 2)), axis=1)
    scores, labels = np.sort(random.uniform(0, 1, 20))[::-1], random.integers(3, size=20)
    written = np.column_stack([labels, corners.mean(1), corners[:, 1] - corners[:, 0], scores])
    np.savetxt(tmp_path / "a.txt", np.tile(written, (seed + 1, 1)), "%g")
    found = rows(read_predictions(tmp_path, IMAGES, classes=NAMES))
    assert [row[1] for row in found] == [NAMES[label] for label in labels]
    expected = np.column_stack([(corners * [200, 100]).reshape(-1, 4), scores])
    np.testing.assert_allclose([row[2:] for row in found], expected, atol=2e-3)
