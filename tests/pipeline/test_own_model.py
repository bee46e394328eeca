"""A fleet whose model is no MMDetection model: predictions files in, and the team's own training command."""

import json
import shlex
import shutil
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from talisman.data.targets import Target, hits
from talisman.detection.predictions.table import Predictions
from talisman.fleet.ledger.transactions import open_ledger
from talisman.fleet.models import keep_model
from talisman.kinds import open_workspace
from talisman.support.errors import TalismanError
from talisman.tasks import evaluate, fingerprint, ingest, query, snapshot, train
from talisman.workspace.create import update_settings
from talisman.workspace.layout import Step
from talisman.workspace.ownership import note_started
from tests.support import ROOT, batches, run_rounds, stages_run, talisman, write_coco, write_predictions

COMMAND = f"{shlex.quote(sys.executable)} own_trainer.py" + ' && test -d "${TALISMAN_OUT}"'


def without_trucks(dataset):
    return dataset.with_boxes(dataset.boxes.filter(pc.not_equal(dataset.boxes["label"], "truck")))


def models(fleet):
    with open_ledger(fleet / "ledger") as ledger:
        return ledger.models()


def run_stages(fleet, *stages):
    for stage in stages:
        note_started(workspace := open_workspace(fleet), stage.__name__.rpartition(".")[2])
        stage.run(workspace, Step())


@pytest.fixture
def parts(street):
    """(Inbox, misses, holdout)."""
    holders = hits(street, [Target("truck")]).image_ids
    inbox = [*holders[:5], *street.without(holders).image_ids[:9]]
    return street.only(inbox), street.only(holders[5:8]), street.only(holders[8:12])


@pytest.fixture
def own(parts, street, tmp_path):
    """Its model finds everything but trucks."""
    (inbox, misses, holdout), fleet = parts, tmp_path / "a team's fleet"
    (fleet / "inbox").mkdir(parents=True)
    for path in inbox.paths.values():
        shutil.copy(path, fleet / "inbox")
    write_predictions(fleet / "preds", without_trucks(inbox.joined(misses).joined(holdout)), street.classes)
    files = [
        f"--{name}={write_coco(fleet / f'{name}.json', each)}"
        for name, each in (("misses", misses), ("holdout", holdout))
    ]
    talisman(
        fleet, "init", ".", "--inbox", "inbox", "--predictions", "preds", "--all-run", "--budget", 3, *files
    )
    return fleet


def test_two_cycles_on_predictions_and_an_outside_command(own, parts, street):
    shutil.copy(ROOT / "tests/own_trainer.py", own)
    update_settings(own, {"own_training": {"command": COMMAND}})
    assert "truck: " in talisman(own, "nightly")
    assert len(hits(street.only(batches(own)[0]), [Target("truck")])) >= 2
    talisman(own, "labels", "export", "--format", "coco", "--prelabels", "--out", "first")
    prelabels = json.loads((own / "first/annotations.json").read_text())["annotations"]
    assert len(prelabels) == without_trucks(street.only(batches(own)[0])).boxes.num_rows

    for cycle in (1, 2):
        talisman(own, "labels", "import", write_coco(own / "back.json", street.only(batches(own)[-1])))
        assert {"train", "evaluate", "select"} <= stages_run(run_rounds(own))
        model = models(own)[-1]
        assert (own / model.folder / "weights.txt").read_text() == f"{3 * cycle} images"
        stored = Predictions.load(own / model.path)
        assert len(stored.seen) == len(parts[0]) + len(parts[2]) - 3 * cycle
        assert len(stored.detections["image_id"].unique()) == len(stored.seen) - 1
        # The given model is perfect on every class but one, and the colour finder is far worse.
        assert model.metrics["map_before"] == pytest.approx(1 - 1 / len(parts[2].classes))
        assert not model.adopted
    assert len({image_id for batch in batches(own) for image_id in batch}) == 9
    assert (own / models(own)[0].folder / "weights.txt").exists() and not list(own.rglob("*.pth"))


def test_new_predictions_are_scored_beside_the_last(own, parts, street):
    def score():
        run_stages(own, fingerprint, snapshot, ingest, query, train, evaluate)
        return keep_model(open_workspace(own))

    assert (score().metrics["target_ap"], score()) == (0, None)
    shutil.rmtree(own / "preds")
    write_predictions(own / "preds", parts[2].joined(without_trucks(parts[1])), street.classes)
    metrics = score().metrics
    assert (metrics["target_ap_before"], metrics["target_ap"]) == (0, 1)


def test_the_command_may_use_coco_and_its_failures_are_named(own, parts, street):
    def train_with(command):
        update_settings(own, {"own_training": {"command": command, "format": "coco"}})
        run_stages(own, fingerprint, snapshot, ingest, train)

    talisman(own, "labels", "import", write_coco(own / "back.json", street.only(parts[0].image_ids[:2])))
    for command, message in (("exit 3", "failed with status 3"), ("true", "left no predictions")):
        with pytest.raises(TalismanError, match=message):
            train_with(command)
    result = json.dumps([{"image_id": 1, "category_id": 2, "bbox": [5, 5, 20, 20], "score": 0.5}])
    train_with(
        f"""test -f "$TALISMAN_DATASET/annotations.json" && echo '{result}' > "$TALISMAN_OUT/predictions.json" """
    )
    stored = Predictions.load(open_workspace(own).new_model)
    assert stored.detections["label"].to_pylist() == [street.classes[1]] and len(stored.seen) == 16

    update_settings(own, {"holdout": None})  # so that nothing speaks against the new model
    run_stages(own, fingerprint, ingest, query, evaluate)
    assert keep_model(open_workspace(own)).adopted
    late = street.only(street.image_ids[-1:])
    shutil.copy(*late.paths.values(), own / "inbox")
    shutil.copytree(write_predictions(own / "late", late, street.classes), own / "preds", dirs_exist_ok=True)
    run_stages(own, snapshot)
    workspace = open_workspace(own)
    in_use = workspace.predict(
        workspace.problem(Step()).query.model, pa.concat_tables([parts[2].images, late.images])
    )
    assert len(in_use.seen) == 5  # the new model's where it was run, and the given one's for what came later
    assert len(in_use.detections) == len(stored.only(parts[2].image_ids).detections) + len(late.boxes)

    (own / "preds/classes.txt").unlink()
    with pytest.raises(TalismanError, match=r"as `predictions\.classes`"):
        run_stages(own, snapshot)
