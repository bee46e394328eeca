"""Commands that run a workspace's pipeline."""

import importlib
import os
from typing import Annotated

import typer

_API_URL = "PREFECT_API_URL"


def run() -> None:
    """Run a study's rounds, or one fleet round, through Prefect."""
    from talisman.flows.connection import connected
    from talisman.reporting.report import write_report
    from talisman.support.locks import locked
    from talisman.workspace.layout import Workspace

    workspace = Workspace.at()
    is_fleet = workspace.is_fleet
    with locked(workspace.root, "command"), connected(workspace):
        from talisman.flows.rounds import round_flow, study_flow

        (round_flow if is_fleet else study_flow)(str(workspace.root))
    print(f"Report: {write_report(workspace)}")


def nightly() -> None:
    """Select from the inbox now, as the schedule does each night."""
    from talisman.workspace.layout import Workspace

    workspace = Workspace.fleet_at()
    if os.environ.get(_API_URL):
        from talisman.flows.connection import connected

        with connected(workspace):
            from talisman.flows.rounds import nightly_flow

            nightly_flow(str(workspace.root))
    else:
        from talisman.fleet.night import run_fleet
        from talisman.workspace.runner import run_dvc

        run_fleet(
            workspace, lambda stages: run_dvc(workspace, ["repro", "--single-item", *stages]), retrain=False
        )


def serve(
    port: Annotated[int, typer.Option(help=f"Of the server, unless {_API_URL} names one.")] = 4200,
) -> None:
    """Serve `talisman/round`, and a fleet's nightly schedule."""
    from talisman.flows.connection import connected
    from talisman.workspace.layout import Workspace

    workspace = Workspace.at()
    _ = workspace.settings  # a mistake in them is reported before anything starts
    with connected(workspace, port) as url:
        from talisman.flows.deployments import deploy, serve_deployments
        from talisman.workspace.guard import owned_by_this_process

        served = deploy(workspace)
        print(f"Serving {workspace.root}. The UI is at {url.removesuffix('/api')}. To start a round:")
        print(f"  {_API_URL}={url} prefect deployment run {served[0].full_name} --watch", flush=True)
        os.environ.update(owned_by_this_process())
        serve_deployments(served)


def stage(
    name: str,
    seed: int = 0,
    strategy: str | None = None,
    round_number: Annotated[int, typer.Option("--round")] = 0,
) -> None:
    """Run one stage. This is what dvc.yaml calls."""
    from talisman.workspace.guard import guarded
    from talisman.workspace.layout import Step, Workspace

    workspace = Workspace.at()
    with guarded(workspace, name):
        importlib.import_module(f"talisman.tasks.{name}").run(workspace, Step(seed, strategy, round_number))
