"""A Label Studio server, through its official SDK."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from talisman.annotations.formats.label_studio import read_tasks
from talisman.annotations.formats.label_studio_writer import MODEL_VERSION, task_lists
from talisman.annotations.handout import IMAGE_ID_KEY, Handout
from talisman.annotations.label_studio_interface import Interface
from talisman.annotations.records import Labels
from talisman.support.errors import TalismanError

URL_VARIABLE, TOKEN_VARIABLE = "LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY"
# Everything but the picture. The server applies this one list to tasks and to their annotations alike.
_FIELDS = (
    "id,meta,annotations,result,was_cancelled,ground_truth,last_action,completed_by,created_at,updated_at"
)
_TASKS_PER_PAGE = 500
_BYTES_PER_REQUEST = 8 * 2**20
_IMPORT_SECONDS = 600
_CATCHES_UP = "Nothing is lost: the next run sends and fetches what this one could not."
# A request that timed out may have landed, and the SDK's own retry would then repeat it.
_ONCE = {"max_retries": 0}


@contextmanager
def connect(title: str) -> Iterator["Project | None"]:
    """The project of that title, or None where the environment names no server."""
    url, token = os.environ.get(URL_VARIABLE), os.environ.get(TOKEN_VARIABLE)
    if not url:
        yield None
        return
    if not token:
        raise TalismanError(f"{URL_VARIABLE} is set but {TOKEN_VARIABLE} is not. Set both, or neither.")
    try:
        import httpx
        from label_studio_sdk import LabelStudio
        from label_studio_sdk.core.api_error import ApiError
    except ImportError as error:
        raise TalismanError(f"{URL_VARIABLE} is set. Install Talisman's `label-studio` extra.") from error
    try:
        yield Project(LabelStudio(base_url=url.rstrip("/"), api_key=token.strip(), timeout=120), title, url)
    except (httpx.HTTPError, ValidationError) as error:
        raise _failure(url, _brief(error)) from None
    except Exception as error:
        if not (isinstance(error, ApiError) or type(error).__name__ == "ParsingError"):  # newer SDKs have it
            raise
        # Chained, the SDK's error would print the pictures in a flow's log.
        answer = vars(error)
        raise _failure(url, f"status {answer['status_code']}: {_brief(answer['body'])}") from None


def _failure(url: str, cause: str) -> TalismanError:
    return TalismanError(
        f"Label Studio at {url} failed ({cause}). Check {URL_VARIABLE} and {TOKEN_VARIABLE}. {_CATCHES_UP}"
    )


def _brief(answer: Any) -> str:
    """The server quotes a task that it refuses, picture and all."""
    if isinstance(answer, dict):
        answer = answer.get("validation_errors") or answer.get("detail") or answer
    return re.sub(r"(data:image/\w+;base64,)?[A-Za-z0-9+/=]{100,}", "(picture)", str(answer))[:400]


class Project:
    """A project and its tasks, as they were when it was opened. It is created when first sent to."""

    def __init__(self, client: Any, title: str, url: str) -> None:
        self._client, self._title, self._url = client, title, url
        # The server's filter matches any part of a title.
        found = sorted(project.id for project in client.projects.list(title=title) if project.title == title)
        self._id: int | None = found[0] if found else None
        self._tasks = self._list_tasks()

    def _list_tasks(self) -> list[dict[str, Any]]:
        if self._id is None:
            return []
        listed = self._client.tasks.list(
            project=self._id, fields="all", include=_FIELDS, page_size=_TASKS_PER_PAGE
        )
        return [
            {
                "id": task.id,
                "data": {IMAGE_ID_KEY: image_id, "image": f"{image_id}.jpg"},
                "annotations": task.dict()["annotations"] or [],
            }
            for task in listed
            if (image_id := (task.meta or {}).get(IMAGE_ID_KEY))
        ]

    def labels(self, known: Collection[str], classes: Collection[str] = ()) -> Labels:
        """Of the `known` images: several workspaces may share a project. `classes` are those in use."""
        tasks = [task for task in self._tasks if task["data"][IMAGE_ID_KEY] in known]
        labels = read_tasks(tasks, f"{self._url} ({self._title})")
        if not tasks:
            return labels
        offered = Interface(self._client.projects.get(self._id).label_config).classes(classes)
        for record in labels.images:
            record.boxes = [box._replace(label=offered.get(box.label, box.label)) for box in record.boxes]
        return replace(labels, classes=sorted(set(offered.values())))

    def image_ids(self) -> set[str]:
        """Of the images that have a task."""
        return {task["data"][IMAGE_ID_KEY] for task in self._tasks}

    def withdraw(self, image_ids: Collection[str]) -> None:
        """Delete those images' tasks, unless someone has worked on them."""
        for task in self._tasks:
            if task["data"][IMAGE_ID_KEY] in image_ids and not task["annotations"]:
                latest = self._client.tasks.get(task["id"])
                if not (latest.annotations or latest.drafts):
                    self._client.tasks.delete(task["id"])

    def send(self, handout: Handout) -> None:
        """Give each image a task, in the terms of the project's own interface."""
        projects = self._client.projects
        if self._id is None:
            new = Interface.new(handout)
            self._id = projects.create(title=self._title, label_config=new.config, request_options=_ONCE).id
        project = projects.get(self._id)
        interface = Interface(project.label_config)
        if interface.offer(handout.classes):
            projects.update(self._id, label_config=interface.config)
        if any(handout.boxes.values()) and project.show_collab_predictions is False:
            projects.update(self._id, show_collab_predictions=True)
        # A project shows the predictions of one version. One that has none takes that of the first to come.
        version = project.model_version or MODEL_VERSION
        for tasks in task_lists(handout, interface, _BYTES_PER_REQUEST, version):
            if tasks:
                answer = projects.import_tasks(self._id, request=tasks, request_options=_ONCE)
                if job := answer.dict(by_alias=True).get("import"):
                    self._wait_for(job)

    def _wait_for(self, job: int) -> None:
        """The Enterprise edition answers an import at once, and only later says whether it worked."""
        deadline, pause = time.monotonic() + _IMPORT_SECONDS, 0.1
        while (result := self._client.tasks.create_many_status(self._id, job)).status != "completed":
            if result.status == "failed":
                raise TalismanError(
                    f"Label Studio at {self._url} refused the tasks ({_brief(result.error)}). {_CATCHES_UP}"
                )
            if time.monotonic() > deadline:
                raise TalismanError(
                    f"Label Studio at {self._url} has not finished import {job} after {_IMPORT_SECONDS} s. "
                    f"Check its workers. {_CATCHES_UP}"
                )
            time.sleep(pause)
            pause = min(2 * pause, 5)
