"""Commands that run a workspace's pipeline."""

import importlib
from typing import Annotated

import typer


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
