"""The deployments that `talisman serve` serves."""

from prefect import serve
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.schedules import Cron

from talisman.errors import TalismanError
from talisman.flows.rounds import nightly_flow, round_flow
from talisman.workspace.layout import Workspace


def deployments(workspace: Workspace) -> list[RunnerDeployment]:
    """They have no concurrency limit, whose lease would outlive a crash: the workspace's lock does that job."""
    parameters, entrypoint = {"workspace": str(workspace.root)}, EntrypointType.MODULE_PATH
    served = [
        RunnerDeployment.from_flow(round_flow, "round", parameters=parameters, entrypoint_type=entrypoint)
    ]
    if workspace.is_fleet:
        nightly = workspace.fleet.nightly
        try:
            schedule = Cron(nightly.cron, timezone=nightly.timezone)
        except ValueError as error:
            raise TalismanError(
                f"`nightly.cron` is {nightly.cron!r}. Write five fields, such as 0 2 * * *."
            ) from error
        served.append(
            RunnerDeployment.from_flow(
                nightly_flow, "nightly", schedule=schedule, parameters=parameters, entrypoint_type=entrypoint
            )
        )
    return served


def serve_workspace(workspace: Workspace) -> None:
    # After an outage every missed night is due at once. The first does the work, and the rest find no news.
    serve(*deployments(workspace), pause_on_shutdown=False, print_starting_message=False, limit=2)
