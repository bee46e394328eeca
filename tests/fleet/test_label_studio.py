"""Against a real Label Studio on loopback. `make test-label-studio` installs it and runs these."""

import json
from dataclasses import replace

import pytest

from talisman.annotations.exports import write_export
from talisman.annotations.handout import Handout
from talisman.fleet.labeling.exchange import pull_labels
from talisman.fleet.ledger.tables import images_in
from talisman.support.errors import TalismanError
from talisman.workspace.create import update_settings
from tests.fleet.support import CAR, Fleet
from tests.support import ROOT, batches, free_port, listens, started, status, talisman, wait_for

TOKEN = "0123456789abcdef0123456789abcdef01234567"

pytestmark = pytest.mark.skipif(
    not (ROOT / ".venv-label-studio/bin/label-studio").exists(),
    reason="run `make test-label-studio` to install the server",
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tmp_path, port = tmp_path_factory.mktemp("server"), free_port()
    account = [
        "--username",
        "test@example.com",
        "--password",
        "test-password",
        "--user-token",
        TOKEN,
        "--enable-legacy-api-token",
    ]
    with started(tmp_path, "sh", ROOT / "scripts/label-studio.sh", "label-studio", port, *account) as process:
        wait_for(lambda: listens(port) or process.poll() is not None, seconds=300, every=0.5)
        assert process.poll() is None, process.log.read_text()
        yield f"http://127.0.0.1:{port}"


def test_nightly_pushes_and_pulls_and_a_retry_makes_no_second_task(
    server, fleet, street, detector_files, monkeypatch
):
    from label_studio_sdk import LabelStudio

    from talisman.fleet.labeling import label_studio

    env = {"LABEL_STUDIO_URL": server, "LABEL_STUDIO_API_KEY": TOKEN}
    client = LabelStudio(base_url=server, api_key=TOKEN)
    model = {"config": str(detector_files.config), "checkpoint": str(detector_files.checkpoint)}
    update_settings(fleet, {"detector": model, "nightly": {"prelabels": True}})

    assert "status 401" in talisman(
        fleet, "nightly", env={**env, "LABEL_STUDIO_API_KEY": "wrong"}, fails=True
    )
    assert "Sent 6 tasks" in talisman(fleet, "nightly", env=env)
    assert "Sent" not in talisman(fleet, "nightly", env=env)
    (project,) = client.projects.list(title="Talisman")
    tasks = list(client.tasks.list(project=project.id, fields="all"))
    assert sorted(task.data["talisman_image_id"] for task in tasks) == sorted(batches(fleet)[0])

    boxed = next(task for task in tasks if task.predictions)
    empty, skipped, rejected, *_ = (task for task in tasks if task is not boxed)
    client.annotations.create(boxed.id, result=client.predictions.list(task=boxed.id)[0].result)
    client.annotations.create(empty.id, result=[])
    client.annotations.create(skipped.id, result=[], was_cancelled=True)
    talisman(fleet, "labels", "reject", rejected.data["talisman_image_id"])
    talisman(fleet, "nightly", env=env)
    counts = status(fleet)
    assert [counts[state] for state in ("pending", "labeled", "empty", "rejected")] == [2 + 6, 1, 1, 2]

    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(label_studio, "_TASKS_PER_PAGE", 4)
    with label_studio.connect("Talisman") as paged:
        assert paged.image_ids() == {*batches(fleet)[0], *batches(fleet)[1]} - {
            rejected.data["talisman_image_id"]
        }
        image = street.images[:1]
        box = {"label": "$new class", "x1": 1, "y1": 2, "x2": 30, "y2": 40, "score": 0.5}
        paged.send(Handout(image, ["$new class"], {image["image_id"][0].as_py(): [box]}))
    assert len(list(client.tasks.list(project=project.id))) == 12
    offered = client.projects.get(project.id).parsed_label_config["label"]["labels"]
    assert {"truck", "$new class"} <= set(offered)


CONFIGS = {
    "own names": """<View><Image name="photo" value="$frame"/><Text name="note" value="$caption"/>
        <RectangleLabels name="things" toName="photo"><Label value="Car" alias="c"/></RectangleLabels></View>""",
    "separate tags": """<View><Image name="photo" value="$frame"/><Rectangle name="shape" toName="photo"/>
        <Labels name="things" toName="photo"><Label value="car"/></Labels></View>""",
}


@pytest.fixture
def client(server, monkeypatch):
    from label_studio_sdk import LabelStudio

    monkeypatch.setenv("LABEL_STUDIO_URL", server)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", TOKEN)
    return LabelStudio(base_url=server, api_key=TOKEN)


def one_pick(folder, title):
    """A fleet that uses that project, and its one pick with a pre-label."""
    fleet = Fleet(folder, ["0.jpg"])
    update_settings(fleet.root, {"nightly": {"label_studio_project": title}})
    fleet.workspace = replace(fleet.workspace)
    (image_id,) = fleet.night()
    box = {"label": "car", "x1": 10, "y1": 5, "x2": 30, "y2": 20, "score": 0.5}
    with fleet.ledger() as ledger:
        return fleet, Handout(images_in(ledger, ["pending"]), ["car", "bus"], {image_id: [box]})


@pytest.mark.parametrize("title", CONFIGS)
def test_prelabels_show_in_an_existing_project_and_a_pull_follows_it(server, client, tmp_path, title):
    import httpx

    from talisman.fleet.labeling import label_studio

    project = client.projects.create(title=title, label_config=CONFIGS[title])
    if title == "own names":
        theirs = {
            "data": {"frame": "a.jpg", "caption": ""},
            "predictions": [{"model_version": "v7", "result": []}],
        }
        client.projects.import_tasks(project.id, request=[theirs])
        client.annotations.create(next(iter(client.tasks.list(project=project.id))).id, result=[])
        assert client.projects.get(project.id).model_version == "v7"
    else:
        client.projects.update(project.id, show_collab_predictions=False)
    fleet, handout = one_pick(tmp_path, title)
    with label_studio.connect(title) as connected:
        connected.send(handout)

    # What the labelling page itself asks for.
    address, headers = f"{server}/api/projects/{project.id}/next/", {"Authorization": f"Token {TOKEN}"}
    shown = httpx.get(address, headers=headers, timeout=60).json()
    assert shown["data"]["frame"].startswith("data:image/jpeg")
    (prediction,) = shown["predictions"]
    tags = client.projects.get(project.id).parsed_label_config
    assert {result["from_name"] for result in prediction["result"]} == set(tags)
    assert {result["to_name"] for result in prediction["result"]} == {"photo"}
    assert "bus" in tags["things"]["labels"] and len(tags["things"]["labels"]) == 2

    made = client.annotations.create(shown["id"], result=prediction["result"])
    pull_labels(fleet.workspace)
    assert list(fleet.boxes().values()) == [[CAR]]
    client.annotations.delete(made.id)
    pull_labels(fleet.workspace)
    assert list(fleet.states().values()) == ["pending"]


def test_an_export_goes_in_and_comes_back_and_a_refusal_is_short(client, tmp_path):
    from talisman.fleet.labeling import label_studio

    fleet, handout = one_pick(tmp_path, "by file")
    write_export(handout, "label-studio", tmp_path / "out")
    config, tasks = (
        (tmp_path / "out/labeling_config.xml").read_text(),
        (tmp_path / "out/tasks.json").read_text(),
    )
    project = client.projects.create(title="by file", label_config=config)
    client.projects.import_tasks(project.id, request=json.loads(tasks))
    (task,) = client.tasks.list(project=project.id, fields="all")
    made = client.annotations.create(task.id, result=client.predictions.list(task=task.id)[0].result)
    fleet.take(b"".join(client.projects.exports.download_sync(project.id, export_type="JSON")))
    assert list(fleet.boxes().values()) == [[CAR]]
    client.annotations.update(made.id, result=[])
    fleet.take(b"".join(client.projects.exports.download_sync(project.id, export_type="JSON")))
    assert list(fleet.states().values()) == ["empty"]

    wrong = [{"data": {"picture": json.loads(tasks)[0]["data"]["image"], "other": ""}}]
    with pytest.raises(TalismanError, match="status 400") as refusal, label_studio.connect("by file"):
        client.projects.import_tasks(project.id, request=wrong)
    assert '"image" key is expected' in str(refusal.value) and "/9j/" not in str(refusal.value)
