import json
import random
import re
import zipfile

import pytest

from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.data.tables import xyxy_of
from talisman.support.errors import TalismanError
from tests.annotations import support
from tests.annotations.support import boxes_of, write, write_image

# One car at (10, 5, 30, 20) on a.jpg, in every format.
SAMPLES = {
    "voc": {"a.xml": support.voc("a.jpg", support.voc_object("car"))},
    "bdd": {"a.json": json.dumps([support.bdd_frame("a.jpg", attributes={"weather": "rainy"})])},
    "coco": {"a.json": json.dumps(support.coco({"a.jpg": [("car", 10, 5, 20, 15)]}, iscrowd=0))},
    "cvat": {"annotations.xml": support.cvat({"a.jpg": support.cvat_box(extra='rotation="0"')})},
    "label_studio": {"a.json": json.dumps([support.task("a.jpg", support.annotation(support.rectangle()))])},
    "yolo": {"data.yaml": "path: .\ntrain: [.]\nnames: {0: car}", "a.txt": "0 0.2 0.25 0.2 0.3"},
}
ODD_VALUES = [
    "null",
    "[]",
    "{}",
    '""',
    "-1",
    "1e999",
    "NaN",
    "true",
    '"\\ud800"',
    '"\\u0000"',
    "[[1]]",
    "9" * 400,
    "",
]


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("files", SAMPLES.values(), ids=SAMPLES)
def test_every_format_as_a_file_a_folder_and_a_zip(tmp_path, files):
    write_image(tmp_path / "a.jpg")
    paths = [write(tmp_path / name, "\ufeff" + text) for name, text in files.items()]
    write(tmp_path / "metrics.json", {"map": 0.5})
    write(tmp_path / "notes.yaml", "not: [valid")
    archive = write_zip(tmp_path / "export.zip", {**files, "__MACOSX/._a.json": "junk"})
    for path in (paths[0], tmp_path, archive):
        assert boxes_of(read_dataset(path).dataset) == [("car", 10, 5, 30, 20)]


@pytest.mark.parametrize("files", SAMPLES.values(), ids=SAMPLES)
def test_old_line_ends_and_no_break_spaces(tmp_path, files):
    write_image(tmp_path / "a.jpg")
    for name, text in files.items():
        write(tmp_path / name, text.replace("\n", "\r").replace("car", "police\N{NO-BREAK SPACE}car"))
    assert read_dataset(tmp_path).dataset.classes == ["police car"]


def test_images_inside_a_zip_must_be_unzipped(tmp_path):
    archive = write_zip(tmp_path / "export.zip", {**SAMPLES["cvat"], "images/a.jpg": "pixels"})
    assert read_labels(archive).images[0].status == "labeled"
    with pytest.raises(TalismanError, match="Unzip it"):
        read_dataset(archive)


def test_two_formats_in_one_folder_are_ambiguous(tmp_path):
    for name, text in {**SAMPLES["voc"], **SAMPLES["coco"]}.items():
        write(tmp_path / name, text)
    with pytest.raises(TalismanError, match=r"both COCO .* and PASCAL VOC"):
        read_labels(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "", "not valid JSON"),
        ("a.json", '{"images": [', "not valid JSON.*line 1"),
        ("a.json", '["caf\xe9"]'.encode("cp1252"), "not UTF-8"),
        ("a.json", "[]", "Found no labels"),
        ("a.csv", "a,b", "Found no labels"),
        ("a.xml", "<annotation>", "not valid XML"),
        ("a.zip", "PK", "not a whole zip"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_refusals_name_the_file(tmp_path, name, content, message):
    with pytest.raises(TalismanError, match=message) as caught:
        read_labels(write(tmp_path / name, content))
    assert name in str(caught.value)


@pytest.mark.parametrize("files", SAMPLES.values(), ids=SAMPLES)
def test_mutated_files_give_sound_boxes_or_a_clear_error(tmp_path, files):
    write_image(tmp_path / "a.jpg")
    chance, outcomes = random.Random(0), set()
    for _ in range(300):
        for name, text in files.items():
            tokens = re.split(
                r'("[^"]*"|[\w.]+|\[[^][]*\]|\{[^{}]*\})' if chance.random() < 0.5 else r'("[^"]*"|[\w.]+)',
                text,
            )
            for _ in range(chance.randint(0, 2)):
                value = chance.choice(ODD_VALUES + tokens[1::2])
                tokens[chance.randrange(1, len(tokens), 2)] = chance.choice([value, f'"{value}"'])
            write(tmp_path / name, "".join(tokens))
        try:
            boxes = xyxy_of(read_dataset(tmp_path).dataset.boxes)
        except TalismanError as error:
            assert str(tmp_path) in str(error)
            outcomes.add("refused")
        else:
            assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= (100, 50))).all()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
