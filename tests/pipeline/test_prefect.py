"""A study through Prefect, against real servers on loopback."""

import json
import os
import shutil
import sys
import sysconfig
import zipfile

import httpx
import pytest

from talisman.flows.server import answers
from talisman.kinds import open_workspace
from talisman.workspace.create import update_settings
from tests.support import (
    BIN,
    ROOT,
    all_ended,
    batches,
    dvc,
    free_port,
    make_study,
    refusing_server,
    run,
    serving,
    stage_process,
    stages_run,
    started,
    talisman,
    wait_for,
)


def prefect(folder, env, *arguments):
    return run(folder, BIN / "prefect", *arguments, env=env)


def listed(env, kind):
    return httpx.post(f"{env['PREFECT_API_URL']}/{kind}/filter", json={}).json()


def run_across_a_server_restart(folder, serve, env, deployment):
    prefect(folder, env, "deployment", "run", deployment)
    wait_for(lambda: stage_process(serve, "select"))
    (server,) = (child for child in serve.children() if "talisman.flows.server" in child.cmdline())
    server.kill()
    all_ended([server])
    wait_for(lambda: answers(env["PREFECT_API_URL"]), every=0.5)
    ended = {"COMPLETED", "FAILED", "CRASHED"}
    assert wait_for(lambda: ended & {each["state_type"] for each in listed(env, "flow_runs")}, 300, 1) == {
        "COMPLETED"
    }


def cancel_during_training(folder, serve, env):
    settings = (folder / "params.yaml").read_bytes()
    update_settings(folder, {"train": {"epochs": 500}})
    prefect(folder, env, "deployment", "run", "talisman/round")
    training = wait_for(lambda: stage_process(serve, "train"), every=0.5)
    (running,) = (each["id"] for each in listed(env, "flow_runs") if each["state_type"] == "RUNNING")
    prefect(folder, env, "flow-run", "cancel", running)
    assert all_ended([training])
    (folder / "params.yaml").write_bytes(settings)


def test_a_served_study_adds_a_round_outlives_its_server_and_can_be_cancelled(study, tmp_path):
    with serving(study, tmp_path) as (serve, env):
        run_across_a_server_restart(study, serve, env, "talisman/round")
        assert len(open_workspace(study).settings.rounds) == 2
        assert json.loads((study / "runs/s0/gcmi/r2/metrics.json").read_text())["images_picked"] == 5
        wait_for(
            lambda: "evaluate@0-gcmi-after1" in {task["name"] for task in listed(env, "task_runs")}, every=0.5
        )
        assert any("target_ap" in log["message"] for log in listed(env, "logs"))
        (summary,) = (each["data"] for each in listed(env, "artifacts") if each["key"] == "round-2")
        assert "| 0 | gcmi |" in summary
        assert stages_run(dvc(study, "repro")) == set()
        cancel_during_training(study, serve, env)
    assert stages_run(dvc(study, "repro")) == set()


def test_a_served_fleet_can_be_cancelled_and_outlives_its_server(labels_back, retrained, tmp_path):
    fleet = shutil.copytree(labels_back, tmp_path / "fleet", symlinks=True)
    with serving(fleet, tmp_path) as (serve, env):
        cancel_during_training(fleet, serve, env)
        run_across_a_server_restart(fleet, serve, env, "talisman-nightly/nightly")
        second = shutil.copytree(labels_back, tmp_path / "second", symlinks=True)
        with started(second, BIN / "talisman", "serve", env=env) as other:
            wait_for(lambda: "deployment run talisman/round-" in other.log.read_text())
        scheduled = {
            each["name"]: each["parameters"] for each in listed(env, "deployments") if each["schedules"]
        }
        assert scheduled.pop("nightly") == {"workspace": str(fleet)}
        assert list(scheduled.values()) == [{"workspace": str(second)}]
    assert batches(fleet) == batches(retrained)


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
    make_study(folder, street_folder, lambda at, *arguments: run(at, installed, *arguments))
    env = {"CONNECTION_LOG": str(log), "PATH": os.defpath, "CI": ""}  # some tools keep quiet in CI only
    assert "report.html" in run(folder, installed, "run", env=env)
    assert (folder / "runs/s0/gcmi/r1/model.pth").read_bytes() == (
        finished_study / "runs/s0/gcmi/r1/model.pth"
    ).read_bytes()
    assert set(log.read_text().split()) - {"localhost", "::1"} == {"127.0.0.1"}

    update_settings(folder, {"targets": ["unicorn"]})
    assert "Unknown target class 'unicorn'" in run(folder, installed, "run", fails=True)


def test_a_server_that_does_not_answer_is_named(study):
    with refusing_server(404) as other:
        for url in (f"http://127.0.0.1:{free_port()}/api", other, "127.0.0.1:x"):
            assert "No Prefect server answers" in talisman(
                study, "run", env={"PREFECT_API_URL": url}, fails=True
            )


def test_a_named_server_that_goes_away_in_a_run_is_named(fleet, tmp_path):
    port = free_port()
    env = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_HOME": str(tmp_path / "prefect")}
    env |= {
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "PREFECT_CLIENT_MAX_RETRIES": "0",
    }
    with started(tmp_path, sys.executable, "-m", "talisman.flows.server", port, env=env) as server:
        wait_for(lambda: answers(env["PREFECT_API_URL"]), every=0.5)
        with started(fleet, BIN / "talisman", "nightly", env=env) as night:
            wait_for(lambda: stage_process(night, "fingerprint"), every=0.01)
            server.kill()
            assert night.wait(120) == 1
    assert "went away" in night.log.read_text() and "Traceback" not in night.log.read_text()
    assert len(batches(fleet)) == 1


def test_a_server_that_wants_a_key_is_named(study):
    with refusing_server(401) as url:
        assert "any key that it needs" in talisman(study, "run", env={"PREFECT_API_URL": url}, fails=True)
