"""A workspace's settings, as the files of its models."""

from pathlib import Path

from talisman.detection.files import find_config
from talisman.support.files import read_json
from talisman.workspace.layout import Workspace


def detector_config(workspace: Workspace) -> Path:
    name = workspace.settings.detector.config
    return find_config(workspace.resolve(name) if Path(name).suffix else name)


def given_checkpoint(workspace: Workspace) -> Path | None:
    checkpoint = workspace.settings.detector.checkpoint
    return Path(workspace.resolve(checkpoint)) if checkpoint else None


def backbone_name(workspace: Workspace) -> str:
    model = workspace.settings.embed.model
    return workspace.resolve(model) if Path(workspace.resolve(model)).is_dir() else model


def current_checkpoint(workspace: Workspace, trained: str | None) -> Path | None:
    """A fleet's model: the last one that its ledger says it `trained`, or else the one it was given."""
    return workspace.root / trained if trained else given_checkpoint(workspace)


def latest_checkpoint(workspace: Workspace) -> Path | None:
    """A fleet's model as of its last snapshot."""
    return current_checkpoint(workspace, read_json(workspace.snapshot / "model.json")["trained"])
