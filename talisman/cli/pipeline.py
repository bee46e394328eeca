"""Commands that run a workspace's pipeline."""

import importlib
import os
from typing import Annotated

import typer

_API_URL = "PREFECT_API_URL"


def run() -> None:
    """Run a study's rounds, or one fleet round, through Prefect."""
    from talisman.flows.alongside import Relay
    from talisman.kinds import open_workspace
    from talisman.support.locks import locked
    from talisman.workspace.reports import current_report

    workspace = open_workspace()
    with locked(workspace.root, "command"):
        if os.environ.get(_API_URL):  # the flow then does the work itself, so that it can be cancelled there
            from talisman.flows.connection import connected

            with connected(workspace):
                from talisman.flows.rounds import run_flow

                run_flow(str(workspace.root))
        else:
            Relay(workspace).run()
    print(f"Report: {current_report(open_workspace())}")


def nightly() -> None:
    """Select from the inbox now, as the schedule does each night."""
    from talisman.kinds import open_fleet

    workspace = open_fleet()
    if os.environ.get(_API_URL):
        from talisman.flows.connection import connected

        with connected(workspace):
            from talisman.flows.rounds import nightly_flow

            nightly_flow(str(workspace.root))
    else:
        from talisman.fleet.night import run_night
        from talisman.workspace.layout import Observer

        run_night(workspace, Observer())


def serve(
    port: Annotated[int, typer.Option(help=f"Of the server, unless {_API_URL} names one.")] = 4200,
) -> None:
    """Serve `talisman/round`, and a fleet's nightly schedule."""
    from talisman.flows.connection import connected
    from talisman.kinds import open_workspace

    workspace = open_workspace()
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
    from talisman.kinds import open_workspace
    from talisman.workspace.guard import guarded
    from talisman.workspace.layout import Step

    workspace = open_workspace()
    with guarded(workspace, name):
        importlib.import_module(f"talisman.tasks.{name}").run(workspace, Step(seed, strategy, round_number))
