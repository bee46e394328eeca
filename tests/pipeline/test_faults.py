"""After each fault, the next plain run ends as an undisturbed one would, or names the cause and the fix."""

import json
import shutil
import subprocess

import pytest

from talisman.kinds import open_workspace
from talisman.study.rounds import list_rounds
from talisman.support.files import digest_file
from talisman.workspace.create import update_settings
from tests.support import (
    TINY,
    batches,
    dvc,
    picked_ids,
    refusing_server,
    run_rounds,
    stage_process,
    stages_run,
    started,
    status,
    talisman,
    wait_for,
    write_coco,
)


def test_two_runs_at_once_with_a_damaged_shard_between_them(midway):
    shard = max(midway.folder.glob(".talisman/store/*/*.parquet"), key=lambda file: file.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:9000] + b"flip" + shard.read_bytes()[9004:])
    with started(midway.folder, *midway.selecting, log="one.log") as one:
        (embedding := wait_for(lambda: stage_process(one, "embed"))).suspend()
        with started(midway.folder, *midway.selecting, log="two.log") as two:
            wait_for(lambda: "Waiting for another run" in two.log.read_text() or two.poll() is not None)
            embedding.resume()
            codes = one.wait(), two.wait()
    output = one.log.read_text() + two.log.read_text()
    if midway.is_fleet:
        assert codes == (0, 0) and "Waiting for another run" in output, output
    else:  # plain DVC turns the later run away, saying why
        assert not codes[0] and codes[1] and "is busy" in output, output
    assert "is damaged, so its images will be embedded again" in output and "Traceback" not in output
    assert midway.ended_as_if_undisturbed()


def test_a_deleted_pick_gives_way_to_the_next(midway):
    first, *others = midway.picks(midway.undisturbed)
    next(file for file in midway.folder.rglob("*.jpg") if digest_file(file) == first).unlink()
    midway.select()
    assert len(midway.picks()) == len(others) + 1 and first not in midway.picks()
    assert len(set(others) - set(midway.picks())) <= midway.is_fleet  # so small a pool's statistics move


def test_a_studys_damaged_checkpoint_comes_back(study, finished_study):
    model = "runs/s0/r0/model.pth"
    (study / model).write_bytes(b"PK")
    assert stages_run(dvc(study, "repro")) == set()
    assert (study / model).read_bytes() == (finished_study / model).read_bytes()


def test_a_fleets_damaged_checkpoint_comes_back_or_is_named(retrained, tmp_path):
    fleet = shutil.copytree(retrained, tmp_path / "fleet", symlinks=True)
    (model,) = fleet.glob("ledger/models/*.pth")
    model.write_bytes(b"PK")
    (fleet / ".dvc/tmp/rwlock").write_bytes(b"")  # as a kill can leave it
    talisman(fleet, "nightly")
    assert digest_file(model) == model.stem
    for file in (model, fleet / "runs/model/model.pth"):
        file.unlink()
    # As a reboot can: another program now has the pid of the DVC that held it.
    (fleet / ".dvc/tmp/rwlock").write_text(json.dumps({"write": {"data": {"pid": 1, "cmd": "dvc repro"}}}))
    assert "Restore it from a backup, or run `talisman run`" in talisman(fleet, "nightly", fails=True)
    run_rounds(fleet)
    assert digest_file(model) == model.stem


def test_a_loss_that_goes_nan_names_the_setting_and_leaves_no_model(midway):
    section, stage = ("train", "train") if midway.is_fleet else ("retrain", "train@0-gcmi-after0")
    update_settings(midway.folder, {section: {"lr_scale": 1e12, "epochs": 3}})
    assert "Lower `train.lr_scale` or `retrain.lr_scale`" in dvc(midway.folder, "repro", stage, fails=True)
    assert not [*midway.folder.glob("runs/model/*"), *midway.folder.glob("runs/s0/gcmi/r1/model.pth")]


@pytest.mark.parametrize("midway", ["study"], indirect=True)
def test_the_hub_out_of_reach_is_named(midway, tmp_path):
    with refusing_server(403) as proxy:
        env = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": proxy}
        assert "Hugging Face hub" in midway.select(env=env, fails=True)


def test_images_with_no_proposals_can_still_be_picked(midway, retrained):
    (midway.folder / "blind.py").write_text(
        f"_base_ = {str(TINY)!r}\nmodel = dict(test_cfg=dict(rpn=dict(min_bbox_size=9999)))\n"
    )
    detector = {
        "config": "blind.py",
        "checkpoint": str(retrained / "runs/model/model.pth") if midway.is_fleet else None,
    }
    update_settings(midway.folder, {"detector": detector, "embed": {"embedder": "detector"}})
    if midway.is_fleet:
        midway.select()
    else:  # with the seed model as it is
        dvc(
            midway.folder,
            "repro",
            "--single-item",
            "fingerprint",
            "embed@0-gcmi-after0",
            "select@0-gcmi-after0",
        )
    assert len(set(midway.picks())) == len(midway.picks(midway.undisturbed))


def test_a_studys_pool_runs_out(study):
    update_settings(study, {"strategies": ["random"], "select": {"budget": 500, "duplicate_threshold": None}})
    list_rounds(open_workspace(study), 2)
    dvc(study, "repro", "label@0-random-after0")
    first, second = study / "runs/s0/random/r1", study / "runs/s0/random/r2"
    assert len(picked_ids(first / "picks.parquet")) == status(study)["pool"]
    shutil.copy(study / "runs/s0/r0/model.pth", first)  # `random` does not read it
    dvc(
        study,
        "repro",
        "--single-item",
        *(f"{stage}@0-random-after1" for stage in ("embed", "select", "label")),
    )
    assert json.loads((second / "yield.json").read_text())["images_picked"] == 0


def test_a_fleets_pool_runs_out(fleet, street):
    update_settings(fleet, {"select": {"budget": 500, "duplicate_threshold": None}})
    shutil.copy(street.paths[street.image_ids[70]], fleet / "inbox")
    talisman(fleet, "nightly")
    assert "no image that was not already picked" in talisman(fleet, "nightly")
    assert [len(batch) for batch in batches(fleet)] == [6, 15]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    # Arrow closes a file on a thread of its own, a moment after it has been read.
    wait_for(lambda: not subprocess.run(["umount", disk]).returncode, seconds=30, every=0.2)


def test_a_full_disk_is_named_and_loses_nothing(midway, small_disk, street, tmp_path):
    midway.folder = folder = shutil.copytree(midway.folder, small_disk / "workspace", symlinks=True)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    if midway.is_fleet:
        more = write_coco(
            tmp_path / "more.json", street.only(batches(folder)[0]).with_boxes(street.boxes[:0])
        )
        assert "Free some space" in talisman(folder, "labels", "import", more, "--finished", fails=True)
        assert "disk is full" in talisman(folder, "labels", "undo", fails=True)
        assert "space" in talisman(folder, "run", fails=True)
    assert "space" in midway.select(fails=True)
    (small_disk / "filler").unlink()
    midway.select()
    assert midway.ended_as_if_undisturbed()
