"""A workspace's settings, as the plain values that embedding and selection take."""

from pathlib import Path

from talisman.detector_files import DetectorFiles, find_config
from talisman.embedding.spec import EmbedderSpec
from talisman.embedding.vectors import Vectors
from talisman.errors import TalismanError
from talisman.files import read_json
from talisman.selection.strategies import strategy_named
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


def vectors_for(
    workspace: Workspace, strategy: str, latest: Path | None, first: Path | None
) -> Vectors | None:
    """What the strategy reads, given the latest and the first checkpoint.

    dinov2 takes its regions from the first, so that retraining leaves its stored vectors valid.
    """
    settings, reads = workspace.settings, strategy_named(strategy).reads
    if reads == "nothing":
        return None
    embed = settings.embed
    name = "detector" if reads == "detector" else embed.embedder
    detector = None
    if name == "detector" or embed.regions == "detector":
        checkpoint = latest if name == "detector" else first
        if not checkpoint:
            raise TalismanError(
                f"With these `embed` settings, {strategy} needs a trained detector. Set `detector.config` and "
                "`detector.checkpoint`, or use an SMI strategy with the dinov2 embedder and grid regions."
            )
        detector = DetectorFiles(detector_config(workspace), checkpoint)
    spec = EmbedderSpec(
        name,
        detector,
        embed.regions_kept if name == embed.embedder else None,
        backbone_name(workspace),
        embed.image_size,
        settings.device,
        settings.precision,
    )
    return Vectors(spec, workspace.store_root, settings.store.ray_address)


def latest_checkpoint(workspace: Workspace) -> Path | None:
    """A fleet's model as of its last snapshot: the last one trained, or else the one it was given."""
    trained = read_json(workspace.snapshot / "model.json")["trained"]
    return workspace.root / trained if trained else given_checkpoint(workspace)
