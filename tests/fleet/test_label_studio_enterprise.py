"""What only Label Studio's Enterprise edition does, against a mock on loopback, through the real SDK."""

import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse

import pytest

from talisman.annotations.label_studio_interface import Interface
from talisman.fleet.labeling.exchange import pull_labels, push_pending
from talisman.support.errors import TalismanError
from tests.annotations.support import annotation, rectangle
from tests.fleet.support import Fleet


class Enterprise(BaseHTTPRequestHandler):
    """An import ends at the second time of asking, as `server.ending` says."""

    def do_GET(self):
        state, address = self.server, urlparse(self.path)
        query, project = (
            parse_qs(address.query),
            {"id": 1, "title": "Talisman", "label_config": Interface().config},
        )
        is_first_page = query.get("page", ["1"]) == ["1"]
        if "/imports/" in address.path:
            state.polls += 1
            status = state.ending if state.polls > 1 else "in_progress"
            state.tasks += state.queued if status == "completed" else []
            self.answer({"id": 9, "status": status, "error": f"Error at item 0: no room :: {state.queued}"})
        elif address.path == "/api/tasks/":
            fields = query["include"][0].split(",")
            tasks = [
                {
                    "id": number,
                    "meta": task["meta"],
                    "annotations": [
                        {key: value for key, value in each.items() if key in fields}
                        for each in task.get("annotations", [])
                    ],
                }
                for number, task in enumerate(state.tasks)
            ]
            self.answer({"total": len(tasks), "tasks": tasks if is_first_page else []})
        elif address.path == "/api/projects/":
            self.answer({"count": 1, "results": [project] if is_first_page else []})
        else:
            self.answer(project)

    def do_POST(self):
        self.server.queued = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer({"import": 9})

    def do_PATCH(self):
        self.answer({"id": 1, **json.loads(self.rfile.read(int(self.headers["Content-Length"])))})

    def answer(self, content):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Enterprise) as server:
        server.tasks, server.polls, server.ending = [], 0, "completed"
        monkeypatch.setenv("LABEL_STUDIO_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", "token")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path, ["0.jpg"])
    fleet.night()
    return fleet


def test_an_import_is_waited_for_and_a_rejected_annotation_stays_pending(server, fleet):
    push_pending(fleet.workspace)
    (task,) = server.tasks
    for action, state in (
        ("submitted", "labeled"),
        ("rejected", "pending"),
        ("fixed_and_accepted", "labeled"),
    ):
        task["annotations"] = [annotation(rectangle(), last_action=action)]
        pull_labels(fleet.workspace)
        assert list(fleet.states().values()) == [state]
    server.tasks.clear()  # teams delete finished tasks to save space
    pull_labels(fleet.workspace)
    assert list(fleet.states().values()) == ["labeled"]


def test_an_import_that_fails_later_is_an_error_without_the_picture(server, fleet):
    server.ending = "failed"
    with pytest.raises(TalismanError, match=r"refused the tasks .*no room") as refusal:
        push_pending(fleet.workspace)
    assert "/9j/" not in "".join(traceback.format_exception(refusal.value))


def test_an_import_that_never_ends_is_given_up(server, fleet, monkeypatch):
    server.ending = "in_progress"
    monkeypatch.setattr("talisman.fleet.labeling.label_studio._IMPORT_SECONDS", 0)
    with pytest.raises(TalismanError, match="has not finished import 9"):
        push_pending(fleet.workspace)
