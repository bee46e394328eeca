"""What 0.1.0 stored opens whole, and nothing is computed again."""

import json

from talisman import read_dataset
from talisman.workspace.create import update_settings
from tests.support import batches, dvc, picked_ids, stages_run, status, talisman, write_predictions


def shards(folder):
    return {file: file.read_bytes() for file in folder.rglob("store/**/*.parquet")}


def test_a_study(released):
    study, picks = released / "study", released / "study/runs/s0/gcmi/r1/picks.parquet"
    stored, picked = shards(study), picked_ids(picks)
    assert status(study) == json.loads((released / "study-status.json").read_text())
    assert stages_run(dvc(study, "repro")) == set()
    assert (shards(study), picked_ids(picks)) == (stored, picked)
    assert "query     truck" in talisman(study, "why", picked[0])


def test_a_fleet(released):
    fleet = released / "fleet"
    stored, handed_out = shards(fleet), batches(fleet)
    output = talisman(fleet, "nightly")
    assert "no new images or labels" in output and stages_run(output) == set()
    assert stages_run(dvc(fleet, "repro", "evaluate")) == set()
    assert (shards(fleet), batches(fleet)) == (stored, handed_out)
    then, now = json.loads((released / "fleet-status.json").read_text()), status(fleet)
    then["batches"][0]["hit_rate"] = 1 / 3  # 0.1.0 counted the rejection as a label that came back
    assert now.items() >= {**then, "batches": now["batches"]}.items()
    assert all(new.items() >= old.items() for old, new in zip(then["batches"], now["batches"], strict=True))
    histories = [talisman(fleet, "why", image_id) for image_id in handed_out[0][:3]]
    assert sum("corrected.json" in each and "first.json" in each for each in histories) == 1
    talisman(fleet, "report")
    (model,) = fleet.glob("ledger/models/*.pth")
    assert model.name in (fleet / "report.html").read_text()


def test_a_fleet_takes_predictions_once_it_has_todays_pipeline(released):
    fleet = released / "fleet"
    stored, holdout = shards(fleet), read_dataset(fleet / "holdout/holdout.json").dataset
    nights = len(batches(fleet))
    write_predictions(fleet / "preds", holdout, holdout.classes)
    update_settings(fleet, {"predictions": {"location": "preds"}})
    assert "Move it away" in talisman(fleet, "nightly", fails=True)
    (fleet / "dvc.yaml").unlink()
    talisman(fleet, "nightly")
    assert shards(fleet).items() >= stored.items() and len(batches(fleet)) == nights + 1


def test_a_mine_folder(released):
    folder = released / "mine"
    stored, picked = shards(folder), picked_ids(folder / "out/picks.parquet")
    talisman(folder, "mine", "pool", "--query", "query/query.json", "--budget", 3, "--out", "out")
    assert (shards(folder), picked_ids(folder / "out/picks.parquet")[0]) == (stored, picked[0])
