"""Talisman never deletes or replaces a file that it did not write."""

import shutil
from dataclasses import replace

import pytest

from talisman.fleet.settings import FleetSettings
from talisman.fleet.workspace import Fleet
from talisman.kinds import open_workspace
from talisman.support.errors import TalismanError
from talisman.workspace.create import create_workspace, update_settings
from talisman.workspace.ownership import refuse_foreign_files
from tests.support import ROOT, batches, dvc, status, talisman

FLEET = Fleet(ROOT, FleetSettings(inbox={"location": "inbox"}, query="query.json"))
STUDY = open_workspace(ROOT)


def create_at(folder, like):
    create_workspace(workspace := replace(like, root=folder))
    return workspace


def plant(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("a user's")
    return file


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (FLEET, "data/classes.json"),
        (FLEET, "data/labeled/images.parquet"),
        (FLEET, "data/snapshot/0001.jpg"),
        (FLEET, "runs/model/model.pth"),
        (FLEET, "runs/metrics.json"),
        (STUDY, "data/s0/test/0001.jpg"),
        (STUDY, "runs/s0/random/r2/model.pth"),
    ],
)
def test_a_users_file_where_the_pipeline_writes_is_refused_at_the_start_or_later(kind, name, tmp_path):
    plant(tmp_path / "before" / name)
    with pytest.raises(TalismanError, match=f"did not write .*{name}"):
        create_at(tmp_path / "before", kind)
    assert not (tmp_path / "before/params.yaml").exists()
    workspace = create_at(tmp_path / "after", kind)
    plant(workspace.root / name)
    with pytest.raises(TalismanError, match=f"did not write .*{name}"):
        refuse_foreign_files(workspace)


@pytest.mark.parametrize(
    "change",
    [
        {"detector": {"checkpoint": "runs/model/model.pth"}},
        {"store": {"location": "data/snapshot/vectors"}},
        {"labeled": "link/labels.json"},
    ],
)
def test_a_setting_may_not_point_into_an_out(change, tmp_path):
    create_at(tmp_path, FLEET)
    (tmp_path / "link").symlink_to("runs/model")
    update_settings(tmp_path, change)
    with pytest.raises(TalismanError, match="each run of the pipeline replaces"):
        refuse_foreign_files(open_workspace(tmp_path))


def test_a_users_ignore_file_and_data_stay_theirs(tmp_path):
    plant(tmp_path / "data/labeled/0001.jpg")
    (tmp_path / ".gitignore").write_text("*.secret")
    create_at(tmp_path, FLEET)
    patterns = (tmp_path / ".gitignore").read_text().split()
    assert patterns[0] == "*.secret" and "/data/" not in patterns


def test_data_moved_into_the_data_folder_is_used_where_it_lies(fleet):
    own = [file.name for file in (fleet / "query").iterdir()]
    shutil.copytree(fleet / "query", fleet / "data/labeled", dirs_exist_ok=True)
    update_settings(fleet, {"labeled": "data/labeled/query.json"})
    assert "Read 3 images" in dvc(fleet, "repro", "ingest")
    assert all((fleet / "data/labeled" / name).exists() for name in own)


def test_a_released_pipeline_whose_outs_are_folders_stops_before_dvc_deletes_one(released):
    fleet = released / "fleet"
    shutil.copytree(fleet / "holdout", fleet / "data/labeled", dirs_exist_ok=True)
    update_settings(fleet, {"labeled": "data/labeled/holdout.json"})
    assert "`labeled` is" in dvc(fleet, "repro", fails=True)
    assert (fleet / "data/labeled/holdout.json").exists()


def test_a_users_report_is_not_replaced(fleet):
    report = plant(fleet / "report.html")
    assert "did not write" in talisman(fleet, "report", fails=True)
    assert report.read_text() == "a user's"


def test_after_dvc_destroy_the_next_night_goes_on(fleet):
    before = batches(fleet), status(fleet)
    dvc(fleet, "destroy", "--force")
    output = talisman(fleet, "nightly")
    assert "no new images or labels" in output and "Embedding" not in output
    assert (batches(fleet), status(fleet)) == before
    assert "analytics = false" in (fleet / ".dvc/config").read_text()


def test_the_templates_are_files_of_their_own_with_the_checkouts_pipeline():
    templates = ROOT / "talisman/study"
    assert not any(file.is_symlink() for file in templates.iterdir())
    assert (templates / "pipeline.yaml").read_text() == (ROOT / "dvc.yaml").read_text()
