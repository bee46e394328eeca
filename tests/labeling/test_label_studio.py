"""Against a real Label Studio on loopback. `make test-label-studio` installs it and runs these."""

import pytest

from talisman.labeling.exports import Handout
from talisman.workspace.create import update_settings
from tests.support import ROOT, batches, free_port, listens, started, status, talisman, wait_for

TOKEN = "0123456789abcdef0123456789abcdef01234567"

pytestmark = pytest.mark.skipif(
    not (ROOT / ".venv-label-studio/bin/label-studio").exists(),
    reason="run `make test-label-studio` to install the server",
)


@pytest.fixture
def server(tmp_path):
    port = free_port()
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

    from talisman.labeling import label_studio

    env = {"LABEL_STUDIO_URL": server, "LABEL_STUDIO_API_KEY": TOKEN}
    client = LabelStudio(base_url=server, api_key=TOKEN)
    model = {"config": str(detector_files.config), "checkpoint": str(detector_files.checkpoint)}
    update_settings(fleet, {"detector": model, "nightly": {"prelabels": True}})

    assert "status 401" in talisman(
        fleet, "nightly", env={**env, "LABEL_STUDIO_API_KEY": "wrong"}, fails=True
    )
    assert "Sent 6 tasks" in talisman(fleet, "nightly", env=env)
    assert "Sent" not in talisman(fleet, "nightly", env=env)
    (project,) = client.projects.list()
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
