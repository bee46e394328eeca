"""A study through plain DVC."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from talisman.kinds import open_workspace
from talisman.study.rounds import list_rounds
from talisman.workspace.create import update_settings
from tests.support import CONFIG, dvc, picked_ids, stages_run, talisman

ROUND = "runs/s0/gcmi/r1"
STAGES = ("embed", "select", "label", "train", "evaluate")


def outdated(study):
    dvc(study, "repro", "fingerprint")
    return set(json.loads(dvc(study, "status", "--json"))) - {"fingerprint"}


def test_a_round_leaves_picks_and_metrics(finished_study):
    picks = pq.read_table(finished_study / ROUND / "picks.parquet").to_pylist()
    assert [pick["rank"] for pick in picks] == [1, 2, 3, 4, 5]
    assert all(pick["path"].startswith(str(finished_study)) and pick["query_path"] for pick in picks)
    seed, first = (
        json.loads((finished_study / folder / "metrics.json").read_text()) for folder in ("runs/s0/r0", ROUND)
    )
    assert (seed["target_images_picked"], first["target_images_picked"], first["images_picked"]) == (0, 5, 5)
    assert first["images_labeled"] == seed["images_labeled"] + 5
    assert first["targets"]["motorcycle"]["test_images"] == 16
    assert first["interpolation"] == "area"


def test_what_a_detector_has_learnt_shows_in_its_metrics(study, detector_files):
    untrained = json.loads((study / ROUND / "metrics.json").read_text())
    update_settings(study, {"detector": {"config": CONFIG, "checkpoint": str(detector_files.checkpoint)}})
    dvc(study, "repro", "evaluate@0-gcmi-after0")
    trained = json.loads((study / ROUND / "metrics.json").read_text())
    assert untrained["map"] < 0.1 and 0.3 < trained["map"] <= 1


def test_the_pool_shows_no_attributes(finished_study):
    assert not any(pq.read_table(finished_study / "data/s0/pool.parquet")["attributes"].to_pylist())


def test_nothing_is_recomputed_even_after_a_move_and_the_rest_still_works(study):
    assert stages_run(dvc(study, "repro")) == set()
    assert "target_ap" in dvc(study, "metrics", "show")
    assert "motorcycle" in dvc(study, "plots", "show", "--json")
    assert "5 hits in 5" in talisman(study, "status")
    assert "query     motorcycle" in talisman(
        study, "why", picked_ids(study / ROUND / "picks.parquet")[0][:10]
    )
    talisman(study, "report")
    page = (study / "report.html").read_text()
    assert page.count("data:image/svg") == 6 and "holds a target" in page and 'src="http' not in page


def test_a_new_round_or_strategy_has_only_its_own_stages_to_run(study):
    list_rounds(open_workspace(study), 2)
    update_settings(study, {"strategies": ["gcmi", "random"]})
    new = ("gcmi-after1", "random-after0", "random-after1")
    assert outdated(study) == {f"{stage}@0-{step}" for stage in STAGES for step in new}


def test_a_changed_setting_reruns_only_what_depends_on_it(study):
    update_settings(study, {"retrain": {"lr_scale": 0.1}, "select": {"eta": 2}, "device": "cpu"})
    assert outdated(study) == {"select@0-gcmi-after0", "train@0-gcmi-after0"}


def test_a_changed_test_image_reruns_no_training_and_changes_no_pick(study):
    file, before = study / "street/images/val/val-0003.jpg", picked_ids(study / ROUND / "picks.parquet")
    Image.open(file).rotate(180).save(file)
    selecting = {"select@0-gcmi-after0", "label@0-gcmi-after0"}  # near-copies of test images are passed over
    assert stages_run(dvc(study, "repro", "train@0-gcmi-after0")) == {"ingest", "split@0", *selecting}
    assert picked_ids(study / ROUND / "picks.parquet") == before
    assert outdated(study) == {"evaluate-seed@0", "evaluate@0-gcmi-after0"}


def test_shuffling_the_hidden_labels_leaves_the_picks_unchanged(study):
    before = picked_ids(study / ROUND / "picks.parquet")
    dvc(study, "repro", "fingerprint")
    truth = pq.read_table(study / "data/s0/truth/boxes.parquet")
    shuffled = truth.set_column(
        1, "label", truth["label"].take(np.random.default_rng(0).permutation(len(truth)))
    )
    pq.write_table(shuffled, study / "data/s0/truth/boxes.parquet")
    shutil.rmtree(study / ".talisman/store")  # which also shows that the same seed gives the same picks
    dvc(
        study,
        "repro",
        "--single-item",
        "--force",
        "embed@0-gcmi-after0",
        "select@0-gcmi-after0",
        "label@0-gcmi-after0",
    )
    assert picked_ids(study / ROUND / "picks.parquet") == before
    assert json.loads((study / ROUND / "yield.json").read_text())["target_images_picked"] < 5


def test_vectors_of_a_spent_detector_are_evicted(study):
    spent, first = study / ".talisman/store/detector-spent", study / ".talisman/store/detector-first"
    for folder, run in ((spent, "r2"), (first, "r1")):
        folder.mkdir()
        (study / "runs/s0/entropy" / run).mkdir(parents=True)
        (study / "runs/s0/entropy" / run / "embeddings.json").write_text(
            json.dumps({"fingerprint": folder.name})
        )
        (study / "runs/s0/entropy" / run / "picks.parquet").touch()
    dvc(study, "repro", "fingerprint")
    dvc(study, "repro", "--single-item", "--force", "embed@0-gcmi-after0")
    assert (spent.exists(), first.exists()) == (False, True)


def test_attribute_caps_work_unless_the_attribute_gives_a_slice_away(study, street):
    update_settings(study, {"select": {"caps": {"timeofday": 1}}})
    dvc(study, "repro", "select@0-gcmi-after0")
    picked = street.only(picked_ids(study / ROUND / "picks.parquet"))
    assert sorted(picked.attribute("timeofday").to_pylist()) == ["daytime", "night"]
    update_settings(study, {"targets": ["motorcycle@timeofday=night"]})
    assert "hidden from selection" in talisman(
        study, "stage", "select", "--strategy", "gcmi", "--round", 1, fails=True
    )
