"""A workspace's deployments, under names that take over no other workspace's."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import get_client, serve
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import PREFECT_HOME

from talisman.fleet.workspace import Fleet
from talisman.flows.rounds import nightly_flow, round_flow
from talisman.support.errors import TalismanError
from talisman.support.files import digest_values
from talisman.support.locks import locked
from talisman.workspace.layout import Workspace

_OWNER_TAG = "talisman-workspace:"


def claim_names(workspace: str = ".") -> dict[str, str]:
    """The `suffix` of this workspace's deployments' names, and the `tag` that marks them as its own.

    Prefect overwrites a deployment of the same name, so the plain names go to the first workspace alone.
    A fleet's `prefect.yaml` runs this as a build step.
    """
    root, host = Path(workspace).resolve(), socket.gethostname()
    suffix = f"-{digest_values(host, root)[:6]}"
    is_plain = not any(_owners(suffix)) and all(_is_free(*owner, root) for owner in _owners(""))
    return {"suffix": "" if is_plain else suffix, "tag": f"{_OWNER_TAG}{host}:{root}"}


def _owners(suffix: str) -> Iterator[tuple[str, Path]]:
    """The host and folder behind each deployment that has such a name."""
    with get_client(sync_client=True) as client:
        for name in (f"{round_flow.name}/round", f"{nightly_flow.name}/nightly"):
            with suppress(ObjectNotFound):
                yield _owner_of(client.read_deployment_by_name(name + suffix))


def _owner_of(deployment: Any) -> tuple[str, Path]:
    for tag in deployment.tags:
        if tag.startswith(_OWNER_TAG):
            host, _, folder = tag.removeprefix(_OWNER_TAG).partition(":")
            return host, Path(folder)
    # 0.1.0 set no tag. A work pool's deployment has its folder in a pull step.
    pulled = (
        options.get("directory", "") for step in deployment.pull_steps or [] for options in step.values()
    )
    return "", Path(next(pulled, ""), deployment.parameters.get("workspace") or "")


def _is_free(host: str, folder: Path, root: Path) -> bool:
    """Whether the owner is this workspace, or one on this machine that has moved or gone."""
    if host == socket.gethostname():
        return folder == root or not (folder / "params.yaml").exists()
    return not host and folder.is_absolute() and folder.resolve() == root


def deploy(workspace: Workspace) -> list[RunnerDeployment]:
    """They have no concurrency limit, whose lease would outlive a crash: the workspace's lock does that job."""
    with locked(Path(PREFECT_HOME.value()), "deployment"):  # two may start at once, as after a reboot
        names = claim_names(str(workspace.root))
        shared: dict[str, Any] = {
            "parameters": {"workspace": str(workspace.root)},
            "tags": [names["tag"]],
            "entrypoint_type": EntrypointType.MODULE_PATH,
        }
        served = [RunnerDeployment.from_flow(round_flow, "round" + names["suffix"], **shared)]
        if isinstance(workspace, Fleet):
            name = "nightly" + names["suffix"]
            served.append(
                RunnerDeployment.from_flow(nightly_flow, name, schedule=_schedule(workspace), **shared)
            )
        for deployment in served:
            deployment.apply()
    return served


def _schedule(workspace: Fleet) -> Any:
    nightly = workspace.settings.nightly
    try:
        return Cron(nightly.cron, timezone=nightly.timezone)
    except ValueError as error:
        raise TalismanError(
            f"`nightly.cron` is {nightly.cron!r}. Write five fields, such as 0 2 * * *."
        ) from error


def serve_deployments(deployments: list[RunnerDeployment]) -> None:
    # After an outage every missed night is due at once. The first does the work, and the rest find no news.
    serve(*deployments, pause_on_shutdown=False, print_starting_message=False, limit=2)
