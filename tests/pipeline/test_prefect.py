"""A study through Prefect, against real servers on loopback."""

import json
import os
import shutil
import sys
import sysconfig
import zipfile

import httpx
import pytest

from talisman.workspace.create import update_settings
from talisman.workspace.layout import Workspace
from tests.support import (
    BIN,
    ROOT,
    all_ended,
    dvc,
    free_port,
    make_study,
    run,
    serving,
    stage_process,
    stages_run,
    talisman,
    wait_for,
)


def test_the_served_deployment_adds_and_finishes_a_round_and_can_be_cancelled(study, tmp_path):
    with serving(study, tmp_path) as (server, env):

        def api(path):
            return httpx.post(f"{env['PREFECT_API_URL']}/{path}/filter", json={}).json()

        output = run(
            study,
            BIN / "prefect",
            "deployment",
            "run",
            "talisman/round",
            "--watch",
            "--watch-interval",
            1,
            env=env,
        )
        assert "finished successfully" in output
        assert len(Workspace.at(study).study.rounds) == 2
        assert json.loads((study / "runs/s0/gcmi/r2/metrics.json").read_text())["images_picked"] == 5
        wait_for(lambda: "evaluate@0-gcmi-after1" in {task["name"] for task in api("task_runs")}, every=0.5)
        assert any("gcmi picked 5" in log["message"] for log in api("logs"))
        assert "| 0 | gcmi |" in next(each["data"] for each in api("artifacts") if each["key"] == "round-2")
        assert stages_run(dvc(study, "repro")) == set()

        update_settings(study, {"train": {"epochs": 500}})
        run(study, BIN / "prefect", "deployment", "run", "talisman/round", env=env)
        training = wait_for(lambda: stage_process(server, "train"), every=0.5)
        (running,) = (each["id"] for each in api("flow_runs") if each["state_type"] == "RUNNING")
        run(study, BIN / "prefect", "flow-run", "cancel", running, env=env)
        assert all_ended([training])


@pytest.fixture
def installed(tmp_path):
    """The built wheel, alone in an environment that borrows this one's dependencies."""
    source = tmp_path / "source"
    for name in ("talisman", "flows", "tasks", "mmdet_configs"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", "dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / name, source)
    run(source, sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == {
        "talisman"
    }
    home = tmp_path / "environment"
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", home)
    run(
        tmp_path,
        sys.executable,
        "-m",
        "pip",
        "--python",
        home / "bin/python",
        "install",
        "--no-deps",
        "--no-index",
        wheel,
    )
    packages = next(home.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(ROOT / "tests/pipeline/watch_connections.py", packages)
    (packages / "watch.pth").write_text("import watch_connections")
    return home / "bin/talisman"


def test_the_wheel_runs_a_round_with_no_server_and_connects_only_to_loopback(
    installed, street_folder, finished_study, tmp_path
):
    folder, log = tmp_path / "study", tmp_path / "connections"
    make_study(folder, street_folder, installed)
    env = {"CONNECTION_LOG": str(log), "PATH": os.defpath, "CI": ""}  # some tools keep quiet in CI only
    assert "report.html" in run(folder, installed, "run", env=env)
    assert (folder / "runs/s0/gcmi/r1/model.pth").read_bytes() == (
        finished_study / "runs/s0/gcmi/r1/model.pth"
    ).read_bytes()
    assert set(log.read_text().split()) - {"localhost", "::1"} == {"127.0.0.1"}

    update_settings(folder, {"targets": ["unicorn"]})
    assert "Unknown target class 'unicorn'" in run(folder, installed, "run", fails=True)


def test_a_server_that_does_not_answer_is_named(study):
    env = {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}
    assert "No Prefect server answers" in talisman(study, "run", env=env, fails=True)
