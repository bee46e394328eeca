"""An import never destroys work."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from talisman.annotations.formats.label_studio import read_tasks
from talisman.data.tables import IMAGES
from talisman.fleet.labeling.exchange import import_labels
from talisman.fleet.labeling.intake import take_labels, undo_import
from talisman.fleet.labeling.verdicts import ImportOptions
from talisman.fleet.ledger import answers
from talisman.fleet.ledger.recovery import recover
from talisman.fleet.ledger.rows import Label, LabelBox
from talisman.fleet.ledger.transactions import open_ledger
from talisman.support.errors import TalismanError
from tests.annotations.support import annotation, coco, cvat, cvat_box, rectangle, task, write
from tests.fleet.support import BUS, CAR, WALKER, Fleet


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path, [f"{number}.jpg" for number in range(4)])
    fleet.picks = fleet.night()
    return fleet


def rows(fleet):
    with closing(sqlite3.connect(fleet.root / "ledger/ledger.sqlite")) as database:
        return database.execute("SELECT * FROM labels ORDER BY rowid").fetchall()


def test_a_file_changes_the_classes_that_it_lists_and_no_others(fleet):
    one = fleet.picks[:1]
    fleet.label(one, CAR, BUS)
    assert "Boxes: 1 added, 0 removed" in str(fleet.label(one, WALKER))
    assert fleet.boxes() == {one[0]: [BUS, CAR, WALKER]}
    assert "Boxes: 0 added, 1 removed" in str(fleet.label(one, WALKER, classes=["Bus"]))
    fleet.label(one, classes=["pedestrian"], finished=True)
    assert fleet.boxes() == {one[0]: [CAR]}
    fleet.label(one, BUS, all_classes=True)
    assert fleet.boxes() == {one[0]: [BUS]}


def test_cvat_lists_its_classes_and_its_tags_are_none(fleet):
    one = fleet.picks[0]
    fleet.label([one], BUS, WALKER)
    kinds = {"car": "rectangle", "bus": "any", "pedestrian": "tag", "empty": "tag"}
    listed = "".join(f"<label><name>{name}</name><type>{kind}</type></label>" for name, kind in kinds.items())
    fleet.take(cvat({f"{one}.jpg": cvat_box()}).replace("<job>", f"<job><labels>{listed}</labels>"), "a.xml")
    assert fleet.boxes() == {one: [CAR, WALKER]}


def test_an_annotation_replaces_its_own_earlier_version_whole_and_no_other(fleet):
    one = fleet.picks[0]
    first, other = ({"id": number, "created_at": "2026-03-01T08:00:00Z"} for number in (1, 2))
    fleet.take([task(one, annotation(rectangle("bus"), day=3, **first))])
    fleet.take([task(one, annotation(rectangle("pedestrian"), day=2, **other))])
    fleet.take([task(one, annotation(rectangle("car"), day=5, **first))])
    assert "Older" in str(fleet.take([task(one, annotation(rectangle("van"), day=4, **first))]))
    assert [box[0] for box in fleet.boxes()[one]] == ["car", "pedestrian"]


def test_an_unpicked_image_is_trained_on_once_every_class_was_looked_for(fleet):
    free = [fleet.ids["3.jpg"]]
    assert "until labels cover car" in str(fleet.label(free, WALKER))
    assert (fleet.boxes(), fleet.trained_on()) == ({free[0]: [WALKER]}, set())
    fleet.label(free, classes=["car"], finished=True)
    assert (fleet.boxes(), fleet.trained_on()) == ({free[0]: [WALKER]}, set(free))


def test_no_pedestrians_does_not_mean_no_cars(fleet):
    fleet.label(fleet.picks, classes=["pedestrian"], finished=True)
    assert set(fleet.states().values()) == {"pending"}
    fleet.label(fleet.picks, classes=["car"], finished=True)
    assert set(fleet.states().values()) == {"empty"}


@pytest.mark.parametrize("finished", [False, True])
def test_model_output_is_no_label(fleet, finished):
    first, second = fleet.picks
    fleet.label([first], CAR, BUS)
    write(fleet.folder / "yolo/classes.txt", "car\nbus\n")
    write(fleet.folder / f"yolo/labels/{first}.txt", "0 0.5 0.5 0.2 0.2 0.03\n")
    write(fleet.folder / f"yolo/labels/{second}.txt", "")
    scored = write(fleet.folder / "coco.json", coco({first: [CAR], second: []}, score=0.9))
    for file in (fleet.folder / "yolo", scored):
        with pytest.raises(TalismanError, match="a model's output"):
            fleet.take_file(file, finished=finished)
    assert (fleet.boxes(), fleet.states()[second]) == ({first: [BUS, CAR]}, "pending")
    fleet.take(coco({second: [CAR]}, score=1.0))
    assert fleet.boxes()[second] == [CAR]


def test_prelabels_that_went_out_never_replace_a_label(fleet):
    first, second = fleet.picks
    sent = [{"label": "car", "x1": 1, "y1": 1, "x2": 6, "y2": 6}]
    with fleet.ledger(write=True) as ledger:
        ledger.add_prelabels(dict.fromkeys(fleet.picks, sent))
    fleet.label([first], CAR)
    fleet.label(fleet.picks, ("car", 1, 1, 5, 5), finished=True)
    assert fleet.boxes() == {first: [CAR], second: [("car", 1, 1, 5, 5)]}


def test_the_right_file_after_a_wrong_one_restores_it(fleet):
    right = [task(image_id, annotation(rectangle(), day=1)) for image_id in fleet.picks]
    fleet.take(right)
    fleet.take([task(image_id, annotation(rectangle(x=50), day=2)) for image_id in fleet.picks])
    assert "2 corrected. Boxes: 2 added, 2 removed" in str(fleet.take(right))
    assert fleet.boxes() == {image_id: [CAR] for image_id in fleet.picks}
    before = rows(fleet)
    assert "2 unchanged" in str(fleet.take(right)) and rows(fleet) == before


def test_a_dry_run_says_the_same_and_changes_nothing(fleet):
    fleet.label(fleet.picks, CAR)
    everything, before = fleet.ids.values(), rows(fleet)
    said = str(fleet.label(everything, BUS, classes=["car"], dry_run=True))
    assert "Boxes: 0 added, 2 removed" in str(fleet.undo(dry_run=True))
    assert rows(fleet) == before and len(list(fleet.root.glob("ledger/images/*"))) == 2
    assert str(fleet.label(everything, BUS, classes=["car"])) == said
    assert "Boxes: 4 added, 2 removed" in said


def test_undo_goes_back_import_by_import_to_answers_and_older_formats(fleet):
    first, second = fleet.picks
    with fleet.ledger(write=True) as ledger:
        box = LabelBox(label="car", x1=10, y1=5, x2=30, y2=20)
        old = {
            "image_id": first,
            "state": "labeled",
            "boxes": [box],
            "source": "old.json",
            "import": "digest",
        }
        ledger.add_label(Label(**old))
        assert answers.accept(ledger, second, (1, 2, 3, 4)) and not answers.reject(ledger, first)
    fleet.label(fleet.ids.values(), BUS)
    fleet.undo()
    assert fleet.boxes() == {first: [CAR]}
    assert "old.json" in str(fleet.undo())
    assert fleet.states() == {first: "pending", second: "pending"}
    with pytest.raises(TalismanError, match="no import"):
        fleet.undo()
    with fleet.ledger(write=True) as ledger:
        assert ledger.accepted() == {second: (1, 2, 3, 4)}
        assert answers.reject(ledger, second) and not ledger.accepted()
        assert answers.take_back(ledger, second) and ledger.states()[second] == "pending"
    assert fleet.night() == [fleet.ids["2.jpg"], fleet.ids["3.jpg"]]


def pull(fleet, *annotations):
    labels = read_tasks([task(fleet.picks[0], *annotations)], "server")
    import_labels(fleet.workspace, labels, ImportOptions(pulled=True))
    return fleet.states()[fleet.picks[0]], [box[0] for box in fleet.boxes().get(fleet.picks[0], [])]


def test_a_pull_shows_the_present_state(fleet):
    assert pull(fleet, annotation(rectangle())) == ("labeled", ["car"])
    assert pull(fleet, annotation(rectangle(), last_action="rejected")) == ("pending", [])
    assert pull(fleet, annotation(rectangle(), last_action="accepted")) == ("labeled", ["car"])
    assert pull(fleet, annotation(rectangle("bus"), day=2)) == ("labeled", ["bus"])
    assert pull(fleet, annotation(was_cancelled=True)) == ("rejected", [])
    assert pull(fleet) == ("pending", [])
    assert pull(fleet, annotation()) == ("empty", [])
    assert pull(fleet) == ("pending", [])


def test_a_pull_leaves_alone_what_came_another_way(fleet):
    fleet.label(fleet.picks, WALKER)
    assert pull(fleet) == ("labeled", ["pedestrian"])
    assert pull(fleet, annotation(rectangle())) == ("labeled", ["car", "pedestrian"])
    assert pull(fleet) == ("labeled", ["pedestrian"])
    fleet.undo()
    assert pull(fleet) == ("labeled", ["car", "pedestrian"])
    pull(fleet, annotation(rectangle(), day=2))
    fleet.label(fleet.picks, BUS, classes=["car"])
    before = rows(fleet)
    assert pull(fleet, annotation(rectangle(), day=2)) == ("labeled", ["bus", "pedestrian"])
    assert rows(fleet) == before


@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_imports_undos_and_nights_loses_a_label_or_repeats_a_pick(tmp_path, seed):
    draw, classes = random.Random(seed), ["bus", "car", "pedestrian"]
    fleet = Fleet(tmp_path, [f"{number}.jpg" for number in range(6)])
    picked, written = fleet.night(classes=classes), []
    expected = [{}]  # the boxes after each import that stands
    backup = shutil.copytree(fleet.root / "ledger", tmp_path / "backup")
    for step in range(40):
        action = draw.choices(["import", "undo", "night", "reject", "loss"], [5, 2, 2, 1, 1])[0]
        if action == "import":
            images = draw.sample(sorted(fleet.ids.values()), 3)
            covered, dry_run, before = (
                draw.sample(classes, draw.randint(1, 3)),
                draw.random() < 0.2,
                rows(fleet),
            )
            boxes = [
                (name, x, 5, 9, 9) for name in covered for x in draw.sample([0, 20, 40], draw.randint(0, 2))
            ]
            intake = fleet.label(images, *boxes, classes=covered, finished=True, dry_run=dry_run)
            after = dict(expected[-1])
            for image in images:
                after[image] = sorted([box for box in after.get(image, []) if box[0] not in covered] + boxes)
            old, new = (
                {(key, box) for key, own in each.items() for box in own} for each in (expected[-1], after)
            )
            assert (intake.added, intake.removed) == (len(new - old), len(old - new))
            if rows(fleet) != before:
                expected.append({image: own for image, own in after.items() if own})
            else:
                assert dry_run or old == new
        elif action == "undo" and len(expected) > 1:
            fleet.undo()
            expected.pop()
        elif action == "night":
            fleet.arrive(f"new-{step}.jpg")
            new_picks = fleet.night(1, classes)
            assert new_picks and set(new_picks).isdisjoint([*picked, *expected[-1]])
            picked += new_picks
        elif action == "reject":
            with fleet.ledger(write=True) as ledger:
                draw.choice([answers.reject, answers.accept, answers.take_back])(ledger, draw.choice(picked))
        elif action == "loss":
            shutil.rmtree(fleet.root / "ledger")
            if draw.random() < 0.5:
                shutil.copytree(backup, fleet.root / "ledger")
                assert recover(fleet.root / "ledger") == 0
        assert fleet.boxes() == expected[-1]
        assert rows(fleet)[: len(written)] == written
        written = rows(fleet)
    with fleet.ledger() as ledger:
        assert [pick.image_id for pick in ledger.picks()] == picked
        assert all(ledger.copy_of(ledger.images()[image]).exists() for image in expected[-1])


def test_a_ledger_of_the_first_release_takes_imports_and_undos(released):
    folder = released / "fleet/ledger"
    with open_ledger(folder, write=True) as ledger:
        before = ledger.labels()
        corrected = next(label for label in before.values() if "corrected.json" in label.source)
        labels = read_tasks(
            [task(corrected.image_id, annotation(rectangle("tram") | {"original_width": 0}))], "new"
        )
        take_labels(ledger, labels, IMAGES.empty_table(), [], ImportOptions())
        assert ledger.label(corrected.image_id).boxes[:-1] == corrected.boxes
        undo_import(ledger)
        assert ledger.label(corrected.image_id).boxes == corrected.boxes
        undo_import(ledger)
        first, *_, last = ledger.history(corrected.image_id)
        assert last.boxes == first.boxes != corrected.boxes
        assert ledger.labels().keys() == before.keys()
