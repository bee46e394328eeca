import pytest

from talisman.annotations.formats.label_studio import read_tasks
from talisman.annotations.labels import read_labels
from talisman.annotations.matching import match_images
from talisman.data.tables import Dataset
from talisman.support.errors import TalismanError
from tests.annotations.support import annotation, boxes_of, coco, cvat, cvat_box, rectangle, task, write

A, B, C, D = (letter * 32 for letter in "abcd")
PATHS = {A: "/in/Café (1).jpg", B: "/in/left/1.jpg", C: "/in/right/1.jpg", D: "s3://in/b1cd1e94-26dd524f.jpg"}
KNOWN = Dataset.from_rows(
    [{"image_id": id_, "path": path, "width": 200, "height": 100} for id_, path in PATHS.items()], []
).images
CAR = annotation(rectangle())


def match_tasks(*tasks):
    return match_images(read_tasks(list(tasks), "export.json"), KNOWN, trust_names=True)


@pytest.mark.parametrize(
    ("name", "image_id"),
    [
        (f"{A}.jpg", A),
        (f"/data/upload/3/0a1b2c3d-{B}.jpg", B),
        (f"{C}_jpg.rf.{'e' * 32}.jpg", C),
        ("/data/local-files/?d=in/Caf%C3%A9%20(1).jpg", A),
        ("/data/upload/3/0a1b2c3d-Café_1.jpg", A),
        ("https://example.com/right/1.jpg?signature=a/b", C),
        ("C:\\work\\left\\1.jpg", B),
        ("b1cd1e94-26dd524f.jpg", D),
        ("0a1b2c3d-b1cd1e94-26dd524f.jpg", D),
        (f"b1cd1e94-26dd524f_jpg.rf.{'e' * 32}.jpg", D),
        ("0a1b2c3d-26dd524f.jpg", None),
        (f"{'e' * 32}.jpg", None),
    ],
)
def test_names(name, image_id):
    imported = match_tasks(task(name, CAR))
    assert imported.status == ({image_id: "labeled"} if image_id else {})
    assert list(imported.not_taken.values()) == ([] if image_id else [[name]])


def test_an_id_in_the_task_overrules_the_name():
    imported = match_tasks(task("", CAR, data={"image": f"{A}.jpg", "talisman_image_id": B}))
    assert (imported.dataset.image_ids, imported.records[B].updated_at.day) == ([B], 1)


def test_only_labelled_and_confirmed_empty_images_join_the_dataset():
    imported = match_tasks(
        task(A, CAR), task(B, annotation()), task(C), task(D, annotation(was_cancelled=True))
    )
    assert imported.status == {A: "labeled", B: "empty", C: "untouched", D: "rejected"}
    assert imported.dataset.image_ids == [A, B]
    assert boxes_of(imported.dataset) == [("car", 20, 10, 60, 40)]


def test_prelabels_and_silence_are_not_labels(tmp_path):
    no_area = cvat_box().replace('xbr="30"', 'xbr="10"')
    file = write(tmp_path / "a.xml", cvat({A: cvat_box(), B: cvat_box("file"), C: "", D: no_area}))
    imported = match_images(read_labels(file), KNOWN)
    assert imported.status == {A: "labeled", B: "prelabeled", C: "unmarked", D: "unmarked"}
    assert (imported.dataset.image_ids, boxes_of(imported.dataset)) == ([A], [("car", 20, 10, 60, 40)])


@pytest.mark.parametrize("others", [[], [CAR]])
def test_a_second_task_that_agrees_or_is_untouched(others):
    imported = match_tasks(task(A, *others), task(A, CAR), task(A, *others))
    assert (imported.status, imported.dataset.boxes.num_rows) == ({A: "labeled"}, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([task("1.jpg", CAR)], "could be /in/left/1.jpg or /in/right/1.jpg"),
        ([task(B, CAR), task("left/1.jpg", annotation(rectangle("bus")))], "one image twice"),
        ([task(B, CAR), task(B, annotation())], "one image twice"),
        ([task(B, CAR, annotation(by=2))], "mark one annotation as ground truth"),
        (coco({A: [("car", 1, 1, 5, 5)]}, size=(100, 200)), "labelled on its side"),
    ],
)
def test_ambiguous_files_import_nothing(tmp_path, content, message):
    with pytest.raises(TalismanError, match=message):
        match_images(read_labels(write(tmp_path / "export.json", content)), KNOWN)
