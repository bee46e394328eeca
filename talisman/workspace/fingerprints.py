"""Hash what DVC cannot watch cheaply: the datasets' files, the models, and each stage's version."""

from pathlib import Path

from talisman.annotations.manifest import MANIFEST, dataset_files
from talisman.annotations.queries import saved_part
from talisman.data.targets import Target
from talisman.detection.files import config_digest
from talisman.selection.strategies import STRATEGIES
from talisman.support.files import digest_file, digest_values, write_text
from talisman.support.parquet import write_table
from talisman.workspace.catalog import Catalog, is_stored_as
from talisman.workspace.layout import Workspace
from talisman.workspace.ownership import refuse_foreign_files
from talisman.workspace.stages import write_stamps


def write_fingerprints(workspace: Workspace) -> None:
    settings, folder = workspace.settings, workspace.fingerprints
    refuse_foreign_files(workspace)  # every other stage depends on this one
    _ = [
        *map(Target.parse, settings.targets),
        *(STRATEGIES[str(each.strategy)] for each in workspace.all_steps()),
    ]

    write_stamps(workspace, still_holds=lambda stage: stage != "ingest" or _reads_as_before(workspace))
    checkpoint, backend = workspace.given_checkpoint, settings.detector.backend
    detector = (
        workspace.detector(checkpoint).digest() if checkpoint else config_digest(workspace.detector_config)
    )
    write_text(folder / "detector", detector + backend.removeprefix("mmdet"))
    # A model on the hub is known by its name, which is a param. A local folder can change under its name.
    local_files = sorted(Path(workspace.model(settings.embed.model)).glob("*.safetensors"))
    write_text(folder / "backbone", digest_values([digest_file(file) for file in local_files]))

    for name, path in workspace.datasets.items():
        files, saved = MANIFEST.empty_table(), saved_part(path) if path and name == "query" else {}
        if path and saved.get("has_boxes", True):
            files = dataset_files(path, workspace.cache, or_crops=name == "query")
        write_table(folder / f"{name}.parquet", files.drop_columns("path"))
        Catalog(workspace).remember(name, files["digest"], files["path"])
    for stage, extra in workspace.stamp_extras().items():
        write_text(folder / stage, digest_values(digest_file(folder / stage), extra))
    if set(settings.select.caps) - {"video"}:  # a study's selection then reads those attributes
        write_text(
            folder / "select",
            digest_values(*map(digest_file, [folder / "select", *sorted(folder.glob("*.parquet"))])),
        )


def _reads_as_before(workspace: Workspace) -> bool:
    """0.1.0 misread some label files."""
    return all(
        is_stored_as(workspace.data / name, workspace.read(name, path).dataset)
        for name, path in workspace.datasets.items()
        if path
    )
