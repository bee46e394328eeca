"""A team's own model: reading its `predictions` into the fleet's snapshot, and checking its settings."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import IMAGES, rows_except
from talisman.detection.predictions.table import Predictions
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.transactions import open_ledger
from talisman.media.inbox import scan_inbox
from talisman.support.errors import TalismanError

_OPTIONS = ("--classes", "--first-class-id", "--annotations", "--all-run")


@contextmanager
def options_as_settings() -> Iterator[None]:
    """The reader's messages name options of the command line. In a fleet those are settings."""
    try:
        yield
    except TalismanError as error:
        message = str(error)
        for option in _OPTIONS:
            message = message.replace(option, f"`predictions.{option[2:].replace('-', '_')}`")
        raise TalismanError(message) from error


def snapshot_predictions(workspace: FleetLayout, inbox: pa.Table) -> None:
    """Those for labelled images get a file of their own, so that new ones for the inbox rerun only selection."""
    predictions, labeled_ids = Predictions.none(), list[str]()
    if workspace.settings.predictions.location:
        _require_new_pipeline(workspace)
        labeled = _labeled_images(workspace)
        labeled_ids = [image_id for images in labeled for image_id in images["image_id"].to_pylist()]
        with options_as_settings():
            predictions = _read(workspace, inbox, labeled, must_match=False)
    predictions.save(workspace.predictions_file)
    predictions.only(labeled_ids).save(workspace.labeled_predictions_file)


def check_predictions(workspace: FleetLayout) -> str:
    """For `talisman doctor`."""
    if not workspace.settings.predictions.location:
        return "there are no `predictions`, so there is no model until the first round"
    with options_as_settings():
        found = read_for_inbox(workspace)
    return f"the predictions are for {len(found.seen):,} images, and of {', '.join(found.classes)}"


def read_for_inbox(workspace: FleetLayout) -> Predictions:
    """As it is now. Unlike a night, this refuses predictions that fit no image."""
    settings = workspace.settings
    inbox = scan_inbox(
        workspace.resolve(settings.inbox.location), workspace.cache, settings.inbox.frame_seconds
    )
    return _read(workspace, inbox.images, _labeled_images(workspace), must_match=len(inbox.images) > 0)


def check_command(workspace: FleetLayout) -> str:
    """Whether the shell can read `own_training.command`. To run it could take hours."""
    if not (command := workspace.settings.own_training.command):
        return "left to you, since there is no `own_training.command`"
    parsed = subprocess.run(["sh", "-n", "-c", command], capture_output=True, text=True)
    if parsed.returncode:
        raise TalismanError(
            f"The shell cannot read `own_training.command`: {parsed.stderr.strip()}. Correct it."
        )
    return "by `own_training.command`, which is not tried"


def _read(workspace: FleetLayout, inbox: pa.Table, labeled: list[pa.Table], must_match: bool) -> Predictions:
    with open_ledger(workspace.ledger) as ledger:
        kept = pa.Table.from_pylist([image.model_dump() for image in ledger.images().values()], IMAGES)
    archived = rows_except(kept, inbox["image_id"])  # under the names that they had in the inbox
    files = workspace.settings.predictions.with_paths(workspace.resolve)
    return files.read(inbox, [archived, *labeled], must_match)


def _labeled_images(workspace: FleetLayout) -> list[pa.Table]:
    """Those that the model is scored on, and those that its misses are looked for in."""
    paths = workspace.datasets
    names = ["misses", "holdout" if paths["holdout"] else "labeled"]
    tables = {name: workspace.read(name, path).dataset.images for name in names if (path := paths[name])}
    return [
        images.filter(pc.equal(images["split"], "test")) if name == "labeled" else images
        for name, images in tables.items()
    ]


def _require_new_pipeline(workspace: FleetLayout) -> None:
    pipeline = workspace.root / "dvc.yaml"
    if pipeline.exists() and workspace.labeled_predictions_file.name not in pipeline.read_text("utf-8-sig"):
        raise TalismanError(
            f"{pipeline} is older than `predictions`, and would not notice new ones. "
            "Move it away; `talisman nightly` then writes today's."
        )
