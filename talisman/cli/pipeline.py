"""Commands that run a workspace's pipeline."""

import importlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from talisman.errors import TalismanError

if TYPE_CHECKING:
    from talisman.workspace.layout import Workspace

_API_URL = "PREFECT_API_URL"


@contextmanager
def _prefect(workspace: "Workspace", serving_port: int | None = None) -> Iterator[str]:
    """The server that the environment names, or one of our own. Import Prefect only inside."""
    from talisman.flows.server import HOST, answers, keep_prefect_private, local_server

    keep_prefect_private()
    named = os.environ.get(_API_URL, "").rstrip("/")
    log = workspace.cache / "prefect-server.log"
    server: AbstractContextManager[str]
    if named and answers(named):
        server = nullcontext(named)
    elif named and (serving_port is None or urlsplit(named).hostname not in (HOST, "localhost")):
        raise TalismanError(f"No Prefect server answers at {named}. Start it, or unset {_API_URL}.")
    elif serving_port is None:
        server = local_server(log, private_home=workspace.cache / "prefect")
    else:
        server = local_server(log, urlsplit(named).port or serving_port)
    with server as url:
        os.environ[_API_URL] = url
        yield url
        if serving_port is None:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            for worker in (APILogWorker, EventsWorker):  # while there is still a server to send to
                worker.drain_all(timeout=10)


def run() -> None:
    """Run a study's rounds, or one fleet round, through Prefect. There is no server to start."""
    from talisman.reporting.report import write_report
    from talisman.workspace.layout import Workspace
    from talisman.workspace.locks import locked

    workspace = Workspace.at()
    is_fleet = workspace.is_fleet
    with locked(workspace, "command"), _prefect(workspace):
        from talisman.flows.rounds import round_flow, study_flow

        (round_flow if is_fleet else study_flow)(str(workspace.root))
    print(f"Report: {write_report(workspace)}")


def nightly() -> None:
    """Select from the inbox now, as the schedule does each night."""
    from talisman.workspace.layout import Workspace

    workspace = Workspace.fleet_at()
    if os.environ.get(_API_URL):
        with _prefect(workspace):
            from talisman.flows.rounds import nightly_flow

            nightly_flow(str(workspace.root))
    else:
        from talisman.tasks.dvc import run_dvc
        from talisman.tasks.fleet import run_fleet

        run_fleet(
            workspace, lambda stages: run_dvc(workspace, ["repro", "--single-item", *stages]), retrain=False
        )


def serve(
    port: Annotated[int, typer.Option(help=f"Of the server, unless {_API_URL} names one.")] = 4200,
) -> None:
    """Serve `talisman/round`, and a fleet's nightly schedule, until stopped."""
    from talisman.workspace.layout import Workspace

    workspace = Workspace.at()
    _ = workspace.settings  # a mistake in them is reported before anything starts
    with _prefect(workspace, port) as url:
        from talisman.flows.deployments import serve_workspace
        from talisman.tasks.guard import owned_by_this_process

        print(f"Serving {workspace.root}. The UI is at {url.removesuffix('/api')}. To start a round:")
        print(f"  {_API_URL}={url} prefect deployment run talisman/round --watch", flush=True)
        os.environ.update(owned_by_this_process())
        serve_workspace(workspace)


def stage(
    name: str,
    seed: int = 0,
    strategy: str | None = None,
    round_number: Annotated[int, typer.Option("--round")] = 0,
) -> None:
    """Run one stage. This is what dvc.yaml calls."""
    from talisman.tasks.guard import guarded
    from talisman.workspace.layout import Step, Workspace

    workspace = Workspace.at()
    with guarded(workspace):
        importlib.import_module(f"talisman.tasks.{name}").run(workspace, Step(seed, strategy, round_number))
