"""A study through Prefect, against real servers on loopback."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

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


def ask(method, url, **options):
    """The server answers 503 while its database is busy, and Prefect's own client then asks again."""

    def answered():
        reply = httpx.request(method, url, timeout=60, **options)
        return reply.status_code != 503 and reply

    reply = wait_for(answered, every=0.5)
    assert reply.is_success, reply.text
    return reply.json()


def listed(env, kind):
    return ask("POST", f"{env['PREFECT_API_URL']}/{kind}/filter", json={})


def start(env, deployment):
    """As `prefect deployment run` does, which test_week.py uses. Returns the flow run's URL."""
    api = env["PREFECT_API_URL"]
    known_as = ask("GET", f"{api}/deployments/name/{deployment}")["id"]
    created = ask("POST", f"{api}/deployments/{known_as}/create_flow_run", json={})
    return f"{api}/flow_runs/{created['id']}"


def end_of(flow_run):
    ends = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}
    return wait_for(lambda: ends & {ask("GET", flow_run)["state_type"]}, 300, 1).pop()


def restart_the_server(serve, env):
    (server,) = (child for child in serve.children() if "talisman.flows.server" in child.cmdline())
    server.kill()
    all_ended([server])
    wait_for(lambda: answers(env["PREFECT_API_URL"]), every=0.5)


def cancel_during_training(folder, serve, env):
    settings = (folder / "params.yaml").read_bytes()
    update_settings(folder, {"train": {"epochs": 5000}})
    flow_run = start(env, "talisman/round")
    training = wait_for(lambda: stage_process(serve, "train"), every=0.5)
    run(folder, BIN / "prefect", "flow-run", "cancel", flow_run.rpartition("/")[2], env=env)
    assert all_ended([training])
    (folder / "params.yaml").write_bytes(settings)


def test_a_served_study_adds_a_round_and_outlives_its_server(study, tmp_path):
    with serving(study, tmp_path) as (serve, env):
        flow_run = start(env, "talisman/round")
        wait_for(lambda: stage_process(serve, "select"))
        restart_the_server(serve, env)
        assert end_of(flow_run) == "COMPLETED"
        assert len(open_workspace(study).settings.rounds) == 2
        assert json.loads((study / "runs/s0/gcmi/r2/metrics.json").read_text())["images_picked"] == 5
        wait_for(
            lambda: "evaluate@0-gcmi-after1" in {task["name"] for task in listed(env, "task_runs")}, every=0.5
        )
        assert any("target_ap" in log["message"] for log in listed(env, "logs"))
        (summary,) = (each["data"] for each in listed(env, "artifacts") if each["key"] == "round-2")
        assert "| 0 | gcmi |" in summary
    assert stages_run(dvc(study, "repro")) == set()


def test_a_served_fleet_can_be_cancelled_and_shares_its_server_with_another(labels_back, retrained, tmp_path):
    fleet = shutil.copytree(labels_back, tmp_path / "fleet", symlinks=True)
    with serving(fleet, tmp_path) as (serve, env):
        cancel_during_training(fleet, serve, env)
        assert end_of(start(env, "talisman-nightly/nightly")) == "COMPLETED"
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
    (packages / "borrowed.pth").write_text(str(Path(httpx.__file__).parents[1]))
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


def test_a_server_that_does_not_answer_is_named(study):
    with refusing_server(404) as other:
        for url in (f"http://127.0.0.1:{free_port()}/api", other, "127.0.0.1:x"):
            assert "No Prefect server answers" in talisman(
                study, "run", env={"PREFECT_API_URL": url}, fails=True
            )


@pytest.fixture(scope="module")
def named_server(tmp_path_factory):
    """Its process, and the environment that names it."""
    home, port = tmp_path_factory.mktemp("prefect"), free_port()
    env = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_HOME": str(home)}
    env |= {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
    with started(home, sys.executable, "-m", "talisman.flows.server", port, env=env) as server:
        wait_for(lambda: answers(env["PREFECT_API_URL"]), every=0.5)
        yield server, env


def test_a_night_is_the_same_with_and_without_a_server(named_server, labels_back, tmp_path):
    def night(name, env):
        fleet = shutil.copytree(labels_back, tmp_path / name, symlinks=True)
        lines = talisman(fleet, "nightly", env=env).replace(str(fleet), "FLEET").splitlines()
        return batches(fleet), [line for line in lines if not line.endswith(" s left")]

    _, env = named_server
    picked, lines = night("alone", None)
    assert len(picked) == 2 and lines[-1].startswith("Batch of 6")
    assert night("served", env) == (picked, lines)
    assert "select" in wait_for(lambda: {task["name"] for task in listed(env, "task_runs")} & {"select"})


def test_a_mistake_in_a_flow_is_one_message(named_server, study):
    update_settings(study, {"targets": ["unicorn"]})
    assert "Unknown target class 'unicorn'" in talisman(study, "run", env=named_server[1], fails=True)


def test_nightly_runs_from_a_work_pool(named_server, fleet, street, tmp_path):
    prefect_file = fleet / "prefect.yaml"
    prefect_file.write_text(prefect_file.read_text().rpartition("directory:")[0] + f"directory: {fleet}\n")
    shutil.copy(street.paths[street.image_ids[70]], fleet / "inbox")
    nowhere = f"http://127.0.0.1:{free_port()}"  # shows that none of this needs the internet
    env = named_server[1] | {"HTTPS_PROXY": nowhere, "NO_PROXY": "127.0.0.1"}
    worker = [BIN / "prefect", "worker", "start", "--pool", "talisman", "--type", "process"]
    with started(tmp_path, *worker, env={**env, "PREFECT_WORKER_QUERY_SECONDS": "1"}) as process:
        wait_for(lambda: "started" in process.log.read_text())
        run(fleet, BIN / "prefect", "--no-prompt", "deploy", "--all", env=env)
        assert end_of(start(env, "talisman-nightly/nightly")) == "COMPLETED", process.log.read_text()
    assert len(batches(fleet)) == 2


def test_a_named_server_that_goes_away_in_a_run_is_named(named_server, fleet):
    """It ends the server, so it comes last of those that share it."""
    server, env = named_server
    with started(fleet, BIN / "talisman", "nightly", env=env | {"PREFECT_CLIENT_MAX_RETRIES": "0"}) as night:
        wait_for(lambda: stage_process(night, "fingerprint"), every=0.01)
        server.kill()
        assert night.wait(120) == 1
    assert "went away" in night.log.read_text() and "Traceback" not in night.log.read_text()
    assert len(batches(fleet)) == 1


def test_a_server_that_wants_a_key_is_named(study):
    with refusing_server(401) as url:
        assert "any key that it needs" in talisman(study, "run", env={"PREFECT_API_URL": url}, fails=True)
