"""After each fault, the next plain run ends as an undisturbed one would, or names the cause."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from itertools import cycle

import pytest

from talisman.files import digest_file
from tests.support import (
    BIN,
    all_ended,
    batches,
    dvc,
    picked_ids,
    stage_process,
    stages_run,
    started,
    status,
    talisman,
    wait_for,
    write_coco,
)

ROUND = "runs/s0/gcmi/r1"


def forget_everything(study):
    for folder in ("runs", "data", ".dvc/cache", ".talisman/store"):
        shutil.rmtree(study / folder)


def interrupt(study, stage, how):
    goal = "evaluate-seed@0" if stage == "evaluate" else "label@0-gcmi-after0"
    with started(study, BIN / "dvc", "repro", goal) as process:
        running = wait_for(lambda: stage_process(process, stage), every=0.01)
        if stage == "embed":
            wait_for(lambda: list(study.glob(".talisman/store/*")), every=0.01)
        family = process.children(recursive=True)
        if how == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            (process if how == "kill dvc" else running).kill()
        assert all_ended([process, *family])


def test_a_study_interrupted_in_every_stage_ends_the_same(study, finished_study):
    forget_everything(study)
    stages = ["fingerprint", "ingest", "split", "train", "embed", "select", "label", "evaluate"]
    for stage, how in zip(stages, cycle(["kill dvc", "kill the stage", "ctrl-c"])):
        interrupt(study, stage, how)
    dvc(study, "repro", "label@0-gcmi-after0")
    assert picked_ids(study / ROUND / "picks.parquet") == picked_ids(finished_study / ROUND / "picks.parquet")
    assert (study / "runs/s0/r0/model.pth").read_bytes() == (
        finished_study / "runs/s0/r0/model.pth"
    ).read_bytes()


def test_a_damaged_checkpoint_comes_back_from_the_cache(study, finished_study):
    (study / "runs/s0/r0/model.pth").write_bytes(b"PK")
    assert stages_run(dvc(study, "repro")) == set()
    assert (study / "runs/s0/r0/model.pth").read_bytes() == (
        finished_study / "runs/s0/r0/model.pth"
    ).read_bytes()


def test_a_pick_deleted_after_ingest_gives_way_to_the_next(study):
    first, *others = picked_ids(study / ROUND / "picks.parquet")
    next(file for file in study.glob("street/images/train/*") if digest_file(file) == first).unlink()
    assert "set aside" in dvc(study, "repro", "select@0-gcmi-after0")
    picks = picked_ids(study / ROUND / "picks.parquet")
    assert len(picks) == 5 and first not in picks and set(others) <= set(picks)


def test_two_nights_at_once_hand_out_one_batch_even_after_dvcs_lock_was_cut_short(fleet, street):
    shutil.copy(street.paths[street.image_ids[70]], fleet / "inbox")
    (fleet / ".dvc/tmp/rwlock").write_bytes(b"")
    with started(fleet, BIN / "talisman", "nightly") as other:
        talisman(fleet, "nightly")
        assert other.wait() == 0
    first, second = batches(fleet)
    assert len({*first, *second}) == 12


def test_an_import_killed_before_its_commit_leaves_nothing(fleet, street):
    labels = write_coco(fleet / "back.json", street.only(batches(fleet)[0]))
    with closing(sqlite3.connect(fleet / "ledger/ledger.sqlite", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM picks").fetchall()  # holds the commit back
        with started(fleet, BIN / "talisman", "labels", "import", labels) as process:
            wait_for((fleet / "ledger/ledger.sqlite-journal").exists)
            process.kill()
    assert status(fleet)["pending"] == 6
    talisman(fleet, "labels", "import", labels)
    assert status(fleet)["labeled"] == 6


def test_a_full_disk_is_named_and_loses_nothing(fleet, street, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", small], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        fleet = shutil.copytree(fleet, small / "fleet", symlinks=True)
        labels = write_coco(tmp_path / "back.json", street.only(batches(fleet)[0]))
        shutil.copy(street.paths[street.image_ids[70]], fleet / "inbox")
        (small / "filler").write_bytes(bytes(shutil.disk_usage(small).free))
        assert "disk is full" in talisman(fleet, "labels", "import", labels, fails=True)
        assert "space" in talisman(fleet, "nightly", fails=True)
        (small / "filler").unlink()
        talisman(fleet, "labels", "import", labels)
        talisman(fleet, "nightly")
        assert [status(fleet)[state] for state in ("labeled", "pending")] == [6, 6]
    finally:
        subprocess.run(["umount", small], check=True)
