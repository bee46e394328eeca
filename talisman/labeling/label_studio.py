"""A Label Studio server, through its official SDK."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from talisman.datasets.formats.label_studio import IMAGE_ID_KEY, read_tasks
from talisman.datasets.records import Labels
from talisman.errors import TalismanError
from talisman.labeling.exports import Handout, label_studio_config, label_studio_task
from talisman.progress import track

URL_VARIABLE, TOKEN_VARIABLE = "LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY"
# Everything but the picture. The server applies this one list to tasks and to their annotations alike.
_FIELDS = "id,meta,annotations,result,was_cancelled,ground_truth,completed_by,created_at,updated_at"
_TASKS_PER_PAGE = 500
_TASKS_PER_REQUEST = 10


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
    except (ApiError, httpx.HTTPError) as error:
        cause = (
            f"status {error.status_code}: {str(error.body)[:200]}" if isinstance(error, ApiError) else error
        )
        raise TalismanError(
            f"Label Studio at {url} failed ({cause}). Check {URL_VARIABLE} and {TOKEN_VARIABLE}. "
            "Nothing is lost: the next run sends and fetches what this one could not."
        ) from error


class Project:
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

    def labels(self, known: Collection[str]) -> Labels:
        """Of the `known` images: several workspaces may share a project."""
        tasks = [task for task in self._tasks if task["data"][IMAGE_ID_KEY] in known]
        return read_tasks(tasks, f"{self._url} ({self._title})")

    def image_ids(self) -> set[str]:
        return {task["data"][IMAGE_ID_KEY] for task in self._tasks}

    def withdraw(self, image_ids: Collection[str]) -> None:
        """Delete those images' tasks, unless someone has worked on them."""
        for task in self._tasks:
            if task["data"][IMAGE_ID_KEY] in image_ids and not task["annotations"]:
                latest = self._client.tasks.get(task["id"])
                if not (latest.annotations or latest.drafts):
                    self._client.tasks.delete(task["id"])

    def send(self, handout: Handout) -> None:
        if self._id is None:
            self._id = self._create(handout.classes)
        present = self._client.projects.get(self._id).label_config
        if (widened := label_studio_config(handout.classes, present)) != present:
            self._client.projects.update(self._id, label_config=widened)
        images = handout.images.to_pylist()
        starts = range(0, len(images), _TASKS_PER_REQUEST)
        for start in track(starts, "Sending to Label Studio", len(starts)):
            tasks = [
                label_studio_task(image, handout.prelabels.get(image["image_id"], []))
                for image in images[start : start + _TASKS_PER_REQUEST]
            ]
            # A request that timed out may have landed, and the SDK's own retry would add its tasks again.
            self._client.projects.import_tasks(self._id, request=tasks, request_options={"max_retries": 0})

    def _create(self, classes: Sequence[str]) -> int:
        config = label_studio_config(classes)
        return self._client.projects.create(
            title=self._title, label_config=config, request_options={"max_retries": 0}
        ).id
