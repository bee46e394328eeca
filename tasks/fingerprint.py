"""Hash the datasets' files, the models, and each stage's version."""

from talisman.workspace.fingerprints import write_fingerprints
from talisman.workspace.layout import Step, Workspace


def run(workspace: Workspace, _step: Step) -> None:
    write_fingerprints(workspace)
