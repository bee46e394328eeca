"""Exports replace no file, stay out of scans, and are what the tools take."""

import json
import subprocess

import pytest

from talisman.annotations.exports import write_export
from talisman.annotations.formats import label_studio_writer
from talisman.annotations.handout import Handout
from talisman.fleet.ledger.tables import images_in
from talisman.media.inbox import scan_inbox
from talisman.support.errors import TalismanError
from tests.annotations.support import write
from tests.fleet.support import BUS, CAR, Fleet
from tests.support import ROOT

DATUMARO = ROOT / ".venv-datumaro/bin/python"
# Reads Talisman's export, works on it as a person would, and writes it again.
ROUND_TRIP = """
import json, sys
import datumaro as dm

source, form, target = sys.argv[1:]
dataset = dm.Dataset.import_from(source, form)
names = dataset.categories()[dm.AnnotationType.label]
seen = {
    item.id: [item.media.data.shape[:2], [[names[box.label].name, *box.get_bbox()] for box in item.annotations]]
    for item in dataset
}
item = min(dataset, key=lambda item: item.id)
item.annotations.append(dm.Bbox(50, 10, 30, 30, label=names.find("bus")[0], attributes={"source": "manual"}))
dataset.put(item)
dataset.export(target, form, save_media=True)
print(json.dumps(seen))
"""


@pytest.fixture
def fleet(tmp_path):
    """Its `handout` has a pre-label on each of three picks."""
    fleet = Fleet(tmp_path, [f"{number}.jpg" for number in range(3)])
    box = {"label": "car", "x1": 10, "y1": 5, "x2": 30, "y2": 20, "score": 0.5}
    prelabels = {image_id: [box] for image_id in fleet.night(3)}
    with fleet.ledger(write=True) as ledger:
        ledger.add_prelabels(prelabels)
        fleet.handout = Handout(images_in(ledger, ["pending"]), ["car", "bus"], prelabels)
    return fleet


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("cvat", "labels.json"),
        ("cvat", "images/a.jpg"),
        ("coco", "annotations.json"),
        ("label-studio", "labeling_config.xml"),
    ],
)
def test_no_file_is_replaced(fleet, form, name):
    folder = fleet.folder / "out"
    mine = write(folder / name, "mine")
    with pytest.raises(TalismanError, match="Choose another --out"):
        write_export(fleet.handout, form, folder)
    assert [file for file in folder.rglob("*") if file.is_file()] == [mine] and mine.read_text() == "mine"


def test_scans_pass_over_an_export_and_not_over_the_users_files_beside_it(fleet):
    fleet.arrive("theirs/3.jpg")
    for folder in ("new", "theirs"):
        write_export(fleet.handout, "coco", fleet.inbox / folder)
    assert (fleet.inbox / "new/.talisman-export").exists()
    scanned = scan_inbox(str(fleet.inbox), fleet.workspace.cache).images
    assert sorted(scanned["image_id"].to_pylist()) == sorted(fleet.ids.values())


def test_label_studio_gets_parts_of_a_size_that_it_takes(fleet, monkeypatch):
    write_export(fleet.handout, "label-studio", fleet.folder / "whole")
    whole = (fleet.folder / "whole/tasks.json").read_bytes()
    monkeypatch.setattr(label_studio_writer, "_PART_BYTES", len(whole) - 1)
    write_export(fleet.handout, "label-studio", fleet.folder / "parts")
    parts = [(fleet.folder / "parts" / name).read_bytes() for name in ("tasks.json", "tasks-2.json")]
    assert max(map(len, parts)) < len(whole)
    assert [task for part in parts for task in json.loads(part)] == json.loads(whole)


@pytest.mark.skipif(
    not DATUMARO.exists(), reason="needs `datumaro` installed in its own environment, .venv-datumaro"
)
def test_datumaro_reads_the_cvat_export_and_its_own_comes_back(fleet):
    out, back = fleet.folder / "out", fleet.folder / "back"
    write_export(fleet.handout, "cvat", out)
    done = subprocess.run([DATUMARO, "-c", ROUND_TRIP, out, "cvat", back], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert json.loads(done.stdout) == {image_id: [[50, 100], [list(CAR)]] for image_id in fleet.ids.values()}
    fleet.take_file(back)
    assert fleet.boxes() == {min(fleet.ids.values()): [BUS, CAR]}
    assert sorted(fleet.states().values()) == ["labeled", "pending", "pending"]
