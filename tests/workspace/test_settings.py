from dataclasses import replace

import pytest

from talisman.fleet.settings import FleetSettings
from talisman.fleet.workspace import Fleet
from talisman.kinds import open_workspace
from talisman.study.rounds import list_rounds
from talisman.support.errors import TalismanError
from talisman.workspace.create import create_workspace
from tests.support import ROOT, talisman

DEMO = (ROOT / "params.yaml").read_text()


def read_settings(file):
    (file.parent / "dvc.yaml").touch()
    return open_workspace(file.parent).settings


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  budget:", "  budgte:", "`select`: Unknown setting 'budgte'. Did you mean 'budget'"),
        ("budget: 20", "budget: 0", "`select.budget`.*greater than or equal to 1, not 0"),
        ("budget: 20", "budget: 1.000", "`select.budget`.*integer"),
        ("eta: 1.0", "eta: 1,5", "`select.eta`.*number.*'1,5'"),
        ("device: auto", "device: gpu", "'auto', 'cpu' or 'cuda', not 'gpu'"),
        ("seeds: [0]", "seeds: [0, 0]", "listed twice"),
        ("prev: r1}", "prev: r2}", "entry 2 of `rounds` must be {n: 2, prev: r1}"),
        ("version: 1", "version: 2", "`version`"),
        ("seeds: [0]", "seeds: [0]\nseeds: [1]", "duplicate key"),
        ("  budget:", "\tbudget:", "not valid YAML"),
        ("seeds: [0]", "seeds: " + "[" * 5000, "not valid YAML"),
        (DEMO, "", "must hold"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_the_file_and_the_setting(old, new, message, tmp_path):
    (tmp_path / "params.yaml").write_text(DEMO.replace(old, new))
    with pytest.raises(TalismanError, match=f"params.yaml.*{message}"):
        read_settings(tmp_path / "params.yaml")


def test_settings_saved_on_windows_read_the_same(tmp_path):
    (tmp_path / "params.yaml").write_text(DEMO, encoding="utf-8-sig", newline="\r\n")
    assert read_settings(tmp_path / "params.yaml") == open_workspace(ROOT).settings


@pytest.mark.parametrize("name", ["no", "1.0", "a: b #c", "${x}", "é'\"[", "null"])
def test_any_name_survives_being_written(name, tmp_path):
    settings = FleetSettings(inbox={"location": name}, labeled=name, targets=[name])
    create_workspace(Fleet(tmp_path, settings))
    assert open_workspace(tmp_path).settings == settings


def test_adding_a_round_keeps_the_comments(tmp_path):
    create_workspace(replace(open_workspace(ROOT), root=tmp_path))
    list_rounds(open_workspace(tmp_path), 3)
    assert [listed.prev for listed in open_workspace(tmp_path).settings.rounds] == ["../r0", "r1", "r2"]
    assert "# images a round" in (tmp_path / "params.yaml").read_text()


def test_the_paper_preset(street_folder, tmp_path):
    talisman(
        tmp_path,
        "init",
        "paper",
        "--dataset",
        street_folder,
        "--target",
        "truck",
        "--preset",
        "paper",
        "--seeds",
        "3, 4",
    )
    settings = open_workspace(tmp_path / "paper").settings
    assert (len(settings.rounds), settings.select.budget, settings.seeds) == (7, 200, [3, 4])
    assert (settings.embed.embedder, settings.embed.regions_kept, settings.retrain.start) == (
        "detector",
        300,
        "scratch",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "lorry"], "car, motorcycle, pedestrian, truck"),
        (["--target", "truck", "--strategies", "flmi,rnadom"], "Did you mean 'random'"),
        (["--target", "truck", "--inbox", "."], "either --dataset"),
        ([], "at least one --target"),
    ],
)
def test_init_refuses_before_it_writes(options, message, street_folder, tmp_path):
    assert message in talisman(tmp_path, "init", "new", "--dataset", street_folder, *options, fails=True)
    assert not (tmp_path / "new").exists()
