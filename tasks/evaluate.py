"""Score the round's model: a study's on its test set, a fleet's beside the model in use."""

from talisman.workspace.layout import Step, Workspace


def run(workspace: Workspace, step: Step) -> None:
    workspace.evaluate(step)
