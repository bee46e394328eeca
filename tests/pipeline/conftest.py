"""Either kind of workspace with a round still to do, and the picks that an undisturbed one makes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from talisman.workspace.create import update_settings
from tests import warm
from tests.support import BIN, TINY, batches, picked_ids, run_rounds, talisman, write_coco


@dataclass
class Midway:
    folder: Path
    undisturbed: Path

    @property
    def is_fleet(self):
        return (self.folder / "ledger").exists()

    @property
    def selecting(self):
        """The plain command that gets as far as the picks."""
        return (
            [BIN / "talisman", "nightly"] if self.is_fleet else [BIN / "dvc", "repro", "select@0-gcmi-after0"]
        )

    def select(self, **options):
        return warm.run(self.folder, *self.selecting, **options)

    def picks(self, folder=None):
        folder = folder or self.folder
        return batches(folder)[1] if self.is_fleet else picked_ids(folder / "runs/s0/gcmi/r1/picks.parquet")

    def ended_as_if_undisturbed(self):
        return self.picks() == self.picks(self.undisturbed) and len(batches(self.folder)) == 2 * self.is_fleet


@pytest.fixture(scope="session")
def labels_back(shared, first_night, street):
    """The first batch is labelled, more images have come, and there is a holdout."""

    def build(folder):
        shutil.copytree(first_night, folder, symlinks=True)
        talisman(
            folder, "labels", "import", write_coco(folder / "back.json", street.only(batches(folder)[0]))
        )
        for image_id in street.image_ids[70:74]:
            shutil.copy(street.paths[image_id], folder / "inbox")
        write_coco(folder / "holdout.json", street.only(street.image_ids[-4:]))
        update_settings(
            folder, {"holdout": "holdout.json", "detector": {"config": str(TINY)}, "train": {"epochs": 1}}
        )

    return shared("labels back", build)


@pytest.fixture(scope="session")
def retrained(shared, labels_back):
    return shared("retrained", lambda folder: run_rounds(shutil.copytree(labels_back, folder, symlinks=True)))


@pytest.fixture(params=["study", "fleet"])
def midway(request, tmp_path):
    """A copy, and so also a workspace that was moved after ingest."""
    fixture = request.getfixturevalue
    if request.param == "fleet":
        folder = shutil.copytree(fixture("labels_back"), tmp_path / "moved fleet's", symlinks=True)
        return Midway(folder, fixture("retrained"))
    study, yaml = fixture("study"), YAML()
    for folder in ("runs/s0/gcmi", ".dvc/cache/runs"):
        shutil.rmtree(study / folder)
    lock = yaml.load(study / "dvc.lock")
    lock["stages"] = {name: stage for name, stage in lock["stages"].items() if "gcmi" not in name}
    yaml.dump(lock, study / "dvc.lock")
    return Midway(study, fixture("finished_study"))
