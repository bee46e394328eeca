"""A stage reruns when its version or a library that decides its result changes, and not otherwise."""

import json

import pytest

from talisman.kinds import open_workspace
from talisman.tasks import fingerprint
from talisman.workspace import stages
from talisman.workspace.layout import Step


def stamps(folder):
    fingerprint.run(open_workspace(folder), Step())
    return {name: (folder / "data/fingerprints" / name).read_text() for name in stages.STAGES}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.mark.parametrize("made_by", ["0.1.0", "this version"])
def test_only_a_new_version_or_library_changes_a_stamp(made_by, released, monkeypatch):
    study, real = released / "study", stages.version
    if made_by != "0.1.0":
        (study / "dvc.lock").write_text("")
        (study / ".talisman/started").mkdir()
        for name in ("fingerprint", *stages.STAGES):
            (study / ".talisman/started" / name).touch()
    before = stamps(study)
    assert (before["train"] in stages.STAGES["train"].released) == (made_by == "0.1.0")
    monkeypatch.setattr(stages, "version", lambda name: real(name) + "9+cpu")
    assert changed(before, stamps(study)) == set()
    monkeypatch.setitem(stages.STAGES, "label", stages.STAGES["label"]._replace(version=2))
    assert changed(before, stamps(study)) == {"label"}
    monkeypatch.setattr(stages, "version", lambda name: "99.0" if name == "torch" else real(name))
    assert changed(before, stamps(study)) == {"label", "train", "evaluate"}


def test_labels_that_read_otherwise_than_0_1_0_stored_them_are_read_again(released):
    study = released / "study"
    frames = json.loads((file := study / "street/labels/det_val.json").read_text())
    frames[0]["labels"][0]["box2d"]["x1"] += 1
    file.write_text(json.dumps(frames))
    assert [name for name, stamp in stamps(study).items() if stamp not in stages.STAGES[name].released] == [
        "ingest",
        "query",
    ]
