"""Batches out and labels back, by files."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from talisman.annotations.exports import EXPORTERS
from talisman.annotations.handout import Handout
from talisman.data.tables import IMAGES
from talisman.fleet.ledger.tables import labeled_dataset
from talisman.fleet.ledger.transactions import open_ledger
from talisman.workspace.create import update_settings
from tests.annotations.support import cvat, write
from tests.support import batches, status, talisman, write_coco


def counts(fleet):
    return list(map(status(fleet).get, ("pending", "labeled", "empty", "rejected")))


def labels_of(fleet):
    with open_ledger(fleet / "ledger") as ledger:
        return labeled_dataset(ledger)


def export(fleet, form, *options):
    talisman(fleet, "labels", "export", "--format", form, "--out", form, *options)
    return fleet / form


def rectangle(label, x=25):
    value = {"x": x, "y": 50, "width": 25, "height": 25, "rectanglelabels": [label]}
    return {"type": "rectanglelabels", "original_width": 256, "original_height": 160, "value": value}


@pytest.mark.parametrize(
    ("form", "file"),
    [("label-studio", "tasks.json"), ("cvat", "annotations.xml"), ("coco", "annotations.json")],
)
def test_an_export_that_no_one_touched_changes_nothing_even_with_prelabels(form, file, fleet, detector_files):
    update_settings(
        fleet,
        {"detector": {"config": str(detector_files.config), "checkpoint": str(detector_files.checkpoint)}},
    )
    exported = export(fleet, form, "--prelabels") / file
    assert any(mark in exported.read_text() for mark in ('"rectanglelabels"', "<box", '"bbox"'))
    assert "6 still pending" in talisman(fleet, "labels", "import", exported)
    assert len(labels_of(fleet)) == 0


def test_label_studio_states_corrections_and_history(fleet):
    tasks = json.loads((export(fleet, "label-studio") / "tasks.json").read_text())
    tasks[0]["annotations"] = [{"result": [rectangle("Truck")]}]
    tasks[1]["annotations"] = [{"result": []}]
    tasks[2]["annotations"] = [{"result": [], "was_cancelled": True}]
    first, second = fleet / "first.json", fleet / "second.json"
    first.write_text(json.dumps(tasks[::-1]))
    talisman(fleet, "labels", "import", first)
    assert counts(fleet) == [3, 1, 1, 1]
    assert status(fleet)["batches"][0]["hit_rate"] == 1 / 2
    assert labels_of(fleet).boxes.select(["label", "x1", "y2"]).to_pylist() == [
        {"label": "truck", "x1": 64, "y2": 120}
    ]

    tasks[0]["annotations"] = [{"result": [rectangle("truck", x=50)]}]
    second.write_text(json.dumps(tasks))
    assert "1 corrected" in talisman(fleet, "labels", "import", second)
    assert "1 added, 1 removed" in talisman(fleet, "labels", "import", first, "--dry-run")
    image_id = tasks[0]["data"]["talisman_image_id"]
    assert "1 unchanged" in talisman(fleet, "labels", "reject", image_id)
    assert labels_of(fleet).boxes["x1"].to_pylist() == [128]
    story = talisman(fleet, "why", image_id)
    assert all(
        part in story
        for part in ("night     batch", "gain", "box ", "query     truck", "first.json", "second.json")
    )
    assert "second.json" in talisman(fleet, "labels", "undo")
    assert labels_of(fleet).boxes["x1"].to_pylist() == [64]


def test_cvat_tags_tell_empty_from_untouched(fleet):
    file = export(fleet, "cvat") / "annotations.xml"
    tree = ElementTree.parse(file)
    boxed, empty, *_ = tree.findall("image")
    ElementTree.SubElement(boxed, "box", label="truck", source="manual", xtl="1", ytl="2", xbr="30", ybr="40")
    ElementTree.SubElement(empty, "tag", label="empty")
    tree.write(file)
    talisman(fleet, "labels", "import", file)
    assert counts(fleet) == [4, 1, 1, 0]
    assert "already holds an export" in talisman(
        fleet, "labels", "export", "--format", "cvat", "--out", "cvat", fails=True
    )
    talisman(fleet, "labels", "import", file, "--finished")
    assert counts(fleet) == [0, 1, 5, 0]


def test_cvat_prelabels_that_a_person_renamed_or_thinned_out_are_labels(fleet):
    ids, corners = batches(fleet)[0], [{"x1": x, "y1": 5, "x2": x + 20, "y2": 20} for x in (10, 50)]
    with open_ledger(fleet / "ledger", write=True) as ledger:
        ledger.add_prelabels({image_id: [{"label": "car", **each} for each in corners] for image_id in ids})
    first, second, added = (
        f'<box label="car" source="file" xtl="{x}" ytl="5" xbr="{x + 20}" ybr="20"/>' for x in (10, 50, 90)
    )
    shapes = [first + second.replace("car", "truck"), first, first + second, first + second + added]
    xml = cvat({f"{image_id}.jpg": each for image_id, each in zip(ids, shapes, strict=False)})
    write(fleet / "back.xml", xml.replace('width="100" height="50"', 'width="256" height="160"'))
    assert "--finished" in talisman(fleet, "labels", "import", "back.xml")
    labels = labels_of(fleet)
    assert [sorted(labels.only([image_id]).boxes["label"].to_pylist()) for image_id in ids[:4]] == [
        ["car", "truck"],
        ["car"],
        [],
        [],
    ]


def test_class_names_that_mean_something_to_a_tool_stay_names(tmp_path):
    handout = Handout(IMAGES.empty_table(), ["empty", "$image <b>"], {})
    for form in ("cvat", "label-studio"):
        EXPORTERS[form](handout, tmp_path)
    kinds = [(label["name"], label["type"]) for label in json.loads((tmp_path / "labels.json").read_text())]
    assert kinds == [("empty", "any"), ("$image <b>", "rectangle"), ("rejected", "tag")]
    _, dollar = ElementTree.parse(tmp_path / "labeling_config.xml").iter("Label")
    assert dollar.get("alias") == "$image <b>" and "$" not in dollar.get("value")


def test_an_ambiguous_file_imports_nothing(fleet):
    tasks = json.loads((export(fleet, "label-studio") / "tasks.json").read_text())
    done = [{**task, "annotations": [{"result": [rectangle("truck")]}]} for task in tasks]
    (fleet / "twice.json").write_text(
        json.dumps([*done, {**tasks[0], "annotations": [{"result": [rectangle("car")]}]}])
    )
    assert "one image twice" in talisman(fleet, "labels", "import", "twice.json", fails=True)
    assert counts(fleet) == [6, 0, 0, 0]


def test_labels_outlive_the_inbox_and_unpicked_images_can_have_them(fleet, street):
    talisman(fleet, "nightly")
    everything = street.only(street.image_ids[:12])
    talisman(fleet, "labels", "import", write_coco(fleet / "all.json", everything))
    shutil.rmtree(fleet / "inbox")
    (fleet / "inbox").mkdir()
    assert "the inbox has no image" in talisman(fleet, "nightly")
    kept = labels_of(fleet)
    assert set(kept.image_ids) - set(batches(fleet)[0])
    assert all(path.startswith(str(fleet / "ledger")) for path in kept.paths.values())
    assert kept.boxes.num_rows == everything.only(kept.image_ids).boxes.num_rows
