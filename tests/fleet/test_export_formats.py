"""Every way out of a fleet: names, hints, labels, and what each tool's own library makes of the files."""

import csv
import json
import os
import subprocess
from xml.etree import ElementTree

import pytest
from PIL import Image

from talisman.annotations.export_record import ExportRecord
from talisman.annotations.labels import read_labels
from talisman.annotations.reading import read_dataset
from talisman.fleet.labeling.handouts import export_batch, export_labeled, knows_team_classes
from talisman.fleet.ledger import answers
from talisman.media.images import load_image
from talisman.support.errors import TalismanError
from tests.annotations.support import coco
from tests.fleet.support import BUS, CAR, Fleet, picture
from tests.support import ROOT

WITH_BOXES = ["label-studio", "cvat", "coco", "yolo", "fiftyone"]
HINT = (40, 10, 70, 30)
TOOLS = ROOT / ".venv-datumaro/bin/python"


def fleet_of(folder, names, budget=None):
    """Each pick has HINT for its box."""
    fleet = Fleet(folder, names)
    picked = fleet.night(budget or len(names))
    with fleet.ledger(write=True) as ledger:
        for image_id in picked:
            answers.accept(ledger, image_id, HINT)
    return fleet


def exported(fleet, form):
    return export_batch(fleet.workspace, None, form, None).folder


def copies(folder):
    return sorted(file.name for file in folder.iterdir() if file.suffix.lower() in (".jpg", ".png"))


@pytest.fixture
def fleet(tmp_path):
    return fleet_of(tmp_path, ["0001.jpg", "b é.png", "c.bmp"])


@pytest.fixture
def labelled(fleet):
    """Two images with boxes, and an empty one."""
    ids = list(fleet.ids.values())
    fleet.label(ids[:1], CAR, BUS)
    fleet.label(ids[1:2], BUS, classes=["car"])
    fleet.label(ids[2:], classes=["car", "bus"], finished=True)
    return fleet


def test_a_name_is_kept_only_if_no_other_image_has_it(tmp_path):
    names = ["a/0001.jpg", "a/Left.JPG", "a/deep.tif", "a/what?.jpg", "b/0001.png"]
    fleet = fleet_of(tmp_path, names, budget=4)
    assert copies(exported(fleet, "images")) == [
        f"0001_{fleet.ids['a/0001.jpg']}.jpg",
        "Left.JPG",
        "deep.jpg",
        f"what__{fleet.ids['a/what?.jpg']}.jpg",
    ]


def test_copies_are_upright_and_carry_no_metadata(tmp_path):
    fleet = Fleet(tmp_path, ["plain.jpg"])
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "the photographer"})
    for name in ("turned.jpg", "also.png"):
        picture(len(name)).save(fleet.inbox / name, exif=exif)
    fleet.night(3)
    folder = exported(fleet, "images")
    assert (folder / "plain.jpg").read_bytes() == (fleet.inbox / "plain.jpg").read_bytes()
    for name in ("turned.jpg", "also.png"):
        assert Image.open(folder / name).size == (50, 100)
        assert b"photographer" not in (folder / name).read_bytes()
    assert Image.open(folder / "also.png").tobytes() == load_image(fleet.inbox / "also.png")[0].tobytes()


@pytest.mark.parametrize("prefix", ["", "images/", "/data/upload/7/0a1b2c3d-", "/srv/exports/coco/images/"])
def test_an_export_comes_back_by_name_after_its_names_were_reused(tmp_path, prefix):
    fleet = fleet_of(tmp_path, ["front/0001.jpg", "front/0002.tif"])
    first = dict(fleet.ids)
    names = copies(exported(fleet, "images"))
    fleet.arrive("rear/0001.jpg")
    fleet.arrive("front/0002.tif")  # overwritten
    fleet.night(2)
    assert not set(names) & set(copies(exported(fleet, "images")))
    fleet.take(coco({prefix + name: [CAR] for name in names}))
    assert set(fleet.boxes()) == set(first.values())


def test_an_exported_name_does_not_capture_labels_of_its_namesake(tmp_path):
    fleet = fleet_of(tmp_path, ["front/0001.jpg"])
    exported(fleet, "images")
    rear = fleet.arrive("rear/0001.jpg")
    fleet.arrive("rear/0002.jpg")
    with pytest.raises(TalismanError, match="could be"):
        fleet.take(coco({"0001.jpg": [CAR], "0002.jpg": [CAR]}))
    fleet.take(coco({"rear/0001.jpg": [CAR]}))
    assert set(fleet.boxes()) == {rear}


@pytest.mark.parametrize("form", WITH_BOXES)
def test_a_hint_is_shown_and_never_comes_back_as_a_label(fleet, form):
    folder = exported(fleet, form)
    rows = list(csv.DictReader((folder / "picks.csv").open(encoding="utf-8")))
    assert [(row["rank"], row["file"], row["x2"]) for row in rows] == [
        ("1", "0001.jpg", "70.0"),
        ("2", "b é.png", "70.0"),
        ("3", "c.jpg", "70.0"),
    ]
    assert "Pick 3" in (folder / "hints.html").read_text()
    assert not any(str(fleet.inbox) in file.read_text() for file in folder.glob("*.*"))
    labels = read_labels(folder)
    assert len(labels.images) == 3 and not any(record.boxes for record in labels.images)
    assert set(labels.classes) <= {"car"}
    fleet.take_file(folder)
    assert set(fleet.states().values()) == {"pending"}


def test_a_hint_that_a_converter_made_a_box_of_is_no_label(fleet):
    fleet.take(
        coco({"0001.jpg": [CAR, ("talisman hint", 40, 10, 30, 20)], "c.jpg": [("talisman hint", 1, 1, 9, 9)]})
    )
    assert fleet.boxes() == {fleet.ids["0001.jpg"]: [CAR]}
    assert fleet.states()[fleet.ids["c.bmp"]] == "pending"


def test_listed_classes_are_offered_from_then_on(fleet):
    assert not knows_team_classes(fleet.workspace)
    ExportRecord(fleet.root).set_classes(["no", " traffic  light", "car", ""])
    assert knows_team_classes(fleet.workspace)
    assert read_labels(exported(fleet, "yolo")).classes == ["car", "no", "traffic light"]


@pytest.mark.parametrize("form", WITH_BOXES)
def test_labels_come_out_as_they_went_in(labelled, form):
    before, folder = labelled.boxes(), export_labeled(labelled.workspace, form, None).folder
    if form != "label-studio":  # whose pictures are inside its tasks
        dataset = read_dataset(folder).dataset
        assert sorted(path.rpartition("/")[2] for path in dataset.paths.values()) == [
            "0001.jpg",
            "b é.png",
            "c.jpg",
        ]
        assert sorted(dataset.boxes["label"].to_pylist()) == ["bus", "bus", "car"]
    other = Fleet(labelled.folder / "other", list(labelled.ids))
    other.night(3)
    other.take_file(folder, finished=True)
    assert other.boxes() == before and sorted(other.states().values()) == ["empty", "labeled", "labeled"]


@pytest.mark.parametrize("form", ["cvat", "coco", "fiftyone"])
def test_difficult_and_crowd_boxes_stay_so(fleet, form):
    content = coco({"0001.jpg": [CAR, BUS]})
    content["annotations"][0]["iscrowd"], content["annotations"][1]["ignore"] = 1, 1
    fleet.take(content)
    (record,) = read_labels(export_labeled(fleet.workspace, form, None).folder).images
    assert [(box.label, box.crowd, box.difficult) for box in record.boxes] == [
        ("car", True, False),
        ("bus", False, True),
    ]


def test_labeled_refuses_what_would_lose_the_labels(fleet):
    with pytest.raises(TalismanError, match="no labels to export"):
        export_labeled(fleet.workspace, "coco", None)
    with pytest.raises(TalismanError, match="holds no boxes"):
        export_labeled(fleet.workspace, "images", None)


def test_pycocotools_reads_the_coco_export(labelled):
    from pycocotools.coco import COCO

    dataset = COCO(export_labeled(labelled.workspace, "coco", None).folder / "annotations.json")
    boxes = {
        image["file_name"]: sorted(
            (dataset.cats[box["category_id"]]["name"], *box["bbox"]) for box in dataset.imgToAnns[key]
        )
        for key, image in dataset.imgs.items()
    }
    assert boxes == {"0001.jpg": [BUS, CAR], "b é.png": [BUS], "c.jpg": []}


def test_label_studios_sdk_accepts_the_tasks_and_their_interface(fleet):
    interfaces = pytest.importorskip("label_studio_sdk.label_interface")
    folder = exported(fleet, "label-studio")
    interface = interfaces.LabelInterface((folder / "labeling_config.xml").read_text())
    interface.validate()
    tasks = json.loads((folder / "tasks.json").read_text())
    assert all(interface.validate_task({"data": task["data"]}) for task in tasks)
    assert [task["data"]["talisman_hint"] for task in tasks] == ["Pick 1", "Pick 2", "Pick 3"]
    assert tasks[0]["data"]["talisman_hint_picture"].startswith("data:image/jpeg")
    assert [control.to_name for control in interface.controls] == [["image"]]


def test_cvat_shows_the_hint_as_an_outline(fleet):
    image = ElementTree.parse(exported(fleet, "cvat") / "annotations.xml").find("image")
    (outline,) = image
    assert (outline.tag, outline.get("points").split(";")[2], outline[0].text) == (
        "polyline",
        "70.0,30.0",
        "Pick 1",
    )


READERS = {
    "cvat": """
import datumaro as dm
dataset = dm.Dataset.import_from(folder, "cvat")
names = dataset.categories()[dm.AnnotationType.label]
for item in dataset:
    boxes = [[names[box.label].name, *box.get_bbox()] for box in item.annotations if isinstance(box, dm.Bbox)]
    show(item.media.path, boxes, len(item.annotations) - len(boxes))
""",
    "yolo": """
import supervision as sv
dataset = sv.DetectionDataset.from_yolo(f"{folder}/images", f"{folder}/labels", f"{folder}/data.yaml")
for path, _, found in dataset:
    boxes = zip(found.class_id, found.xyxy.tolist())
    show(path, [[dataset.classes[n], x1, y1, x2 - x1, y2 - y1] for n, (x1, y1, x2, y2) in boxes], 0)
""",
    "fiftyone": """
import fiftyone as fo
for sample in fo.Dataset.from_dir(folder, fo.types.FiftyOneDataset, progress=False):
    sides = [sample.metadata.width, sample.metadata.height] * 2
    found = sample.ground_truth.detections if sample.ground_truth else []
    boxes = [[box.label, *(value * side for value, side in zip(box.bounding_box, sides))] for box in found]
    show(sample.filepath, boxes, len(sample.talisman_hint.polylines) if "talisman_hint" in sample else 0)
""",
}
AROUND = """
import json, os, sys
seen = []
def show(path, boxes, hints):
    assert os.path.isfile(path), path
    seen[-1][os.path.basename(path)] = [sorted([name, *map(round, box)] for name, *box in boxes), hints]
for folder in sys.argv[2:]:
    seen.append({})
    exec(sys.argv[1])
print(json.dumps(seen))
"""


@pytest.mark.parametrize("form", READERS)
def test_each_tools_own_library_reads_its_export(fleet, form):
    library = READERS[form].split()[1]
    if not list(TOOLS.parent.parent.glob(f"lib/*/site-packages/{library}")):
        pytest.skip(f"needs `{library}` installed in its own environment, .venv-datumaro")
    if form == "fiftyone" and "FIFTYONE_DATABASE_URI" not in os.environ:
        pytest.skip("needs a MongoDB at FIFTYONE_DATABASE_URI")
    picks = exported(fleet, form)
    fleet.label([fleet.ids["0001.jpg"]], CAR, BUS)
    labels = export_labeled(fleet.workspace, form, None).folder
    environment = {**os.environ, "FIFTYONE_DO_NOT_TRACK": "true", "HOME": str(fleet.folder)}
    command = [TOOLS, "-c", AROUND, READERS[form], picks, labels]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert not done.returncode, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [
        {name: [[], int(form != "yolo")] for name in ("0001.jpg", "b é.png", "c.jpg")},
        {"0001.jpg": [[list(BUS), list(CAR)], 0]},
    ]
