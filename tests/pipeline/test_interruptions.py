"""A run that is stopped leaves no process behind, and the next one ends as an undisturbed one would."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from itertools import cycle

from tests.support import (
    BIN,
    ROUNDS,
    all_ended,
    batches,
    dvc,
    picked_ids,
    run_rounds,
    stage_process,
    started,
    status,
    talisman,
    wait_for,
    write_coco,
)

WAYS = ["kill the command", "kill the stage", "ctrl-c"]

# A shell's background job ignores Ctrl-C, and would pass that on to every process that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def interrupt(folder, command, stage, how):
    with started(folder, *command) as process:
        running = wait_for(lambda: stage_process(process, stage), every=0.01)
        family = process.children(recursive=True)
        if how == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            (running if how == "kill the stage" else process).kill()
        assert all_ended([process, *family])
        assert process.wait(), f"{how} in {stage}: {process.log.read_text()}"
        return process.log.read_text()


def test_a_study_interrupted_in_every_stage_ends_the_same(study, finished_study):
    for folder in ("runs", "data", ".dvc/cache", ".talisman/store"):
        shutil.rmtree(study / folder)
    stages = ["fingerprint", "ingest", "split", "train", "embed", "select", "label", "evaluate"]
    for stage, how in zip(stages, cycle(WAYS)):
        goal = "evaluate-seed@0" if stage == "evaluate" else "label@0-gcmi-after0"
        interrupt(study, [BIN / "dvc", "repro", goal], stage, how)
    dvc(study, "repro", "label@0-gcmi-after0")
    picks, model = "runs/s0/gcmi/r1/picks.parquet", "runs/s0/r0/model.pth"
    assert picked_ids(study / picks) == picked_ids(finished_study / picks)
    assert (study / model).read_bytes() == (finished_study / model).read_bytes()


def test_a_fleet_interrupted_in_every_stage_ends_the_same(labels_back, retrained, tmp_path):
    fleet = shutil.copytree(labels_back, tmp_path / "fleet", symlinks=True)
    for stage, how in zip(["fingerprint", "snapshot", "ingest", "query", "embed", "select"], cycle(WAYS)):
        assert "Traceback" not in interrupt(fleet, [BIN / "talisman", "nightly"], stage, how)
    assert "Traceback" not in interrupt(fleet, [BIN / "talisman", "run"], "train", "ctrl-c")
    interrupt(fleet, ROUNDS, "evaluate", "kill the command")
    assert "Training on" not in run_rounds(fleet)
    assert batches(fleet) == batches(retrained)
    assert status(fleet) == status(retrained)
    (model,), (undisturbed,) = (folder.glob("ledger/models/*.pth") for folder in (fleet, retrained))
    assert model.read_bytes() == undisturbed.read_bytes()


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
