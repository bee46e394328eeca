"""Train the detector on everything labelled so far."""

from talisman.workspace.layout import Step, Workspace


def run(workspace: Workspace, step: Step) -> None:
    workspace.train(step)
