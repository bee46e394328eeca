"""The Prefect task that runs one DVC stage. DVC owns caching, so Prefect keeps none."""

from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from talisman.support.progress import say
from talisman.workspace.layout import Workspace
from talisman.workspace.runner import StageDiedError, reproduce_stage


def _died(_task: Any, _run: Any, state: Any) -> bool:
    """A mistake in the settings would only fail the same way again."""
    return isinstance(state.result(raise_on_failure=False), StageDiedError)


@task(name="stage", task_run_name="{stage}", cache_policy=NO_CACHE, retries=1, retry_condition_fn=_died)
def stage_task(workspace: Workspace, stage: str) -> None:
    logger = get_run_logger()

    def log(line: str) -> None:
        logger.info(line)
        say(line)

    reproduce_stage(workspace, stage, log)
