"""Sending a fleet's pending images out to people, and taking their labels back."""

from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.annotations.exports import EXPORTERS, Handout, write_export
from talisman.annotations.records import Labels
from talisman.data.tables import IMAGES, paths_of, rows_except, rows_of
from talisman.evaluation.comparison import FOUND_SCORE
from talisman.fleet.labeling import label_studio
from talisman.fleet.labeling.intake import Intake, take_labels
from talisman.fleet.labeling.past_names import past_names
from talisman.fleet.labeling.verdicts import ImportOptions
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.tables import boxes_by_image, images_in, labeled_dataset
from talisman.fleet.ledger.transactions import open_ledger
from talisman.media.inbox import scan_inbox
from talisman.support.errors import TalismanError, unknown
from talisman.support.parquet import read_table
from talisman.support.progress import say


def _classes(workspace: FleetLayout) -> list[str]:
    with open_ledger(workspace.ledger) as ledger:
        known = [name for batch in ledger.batches()[-1:] for name in batch.classes]
        return list(dict.fromkeys([*known, *labeled_dataset(ledger).classes]))


def import_labels(workspace: FleetLayout, labels: Labels, options: ImportOptions) -> Intake:
    """Enter labels for images that were handed out, or that are in the inbox."""
    classes = _classes(workspace)
    with open_ledger(workspace.ledger) as ledger:
        kept = ledger.images()
    is_by_id = all((record.image_id or Path(record.name).stem) in kept for record in labels.images)
    pool, other_files = (IMAGES.empty_table(), []) if is_by_id else _inbox(workspace)
    with open_ledger(workspace.ledger, write=not options.dry_run) as ledger:
        return take_labels(ledger, labels, pool, classes, options, other_files)


def _inbox(workspace: FleetLayout) -> tuple[pa.Table, list[tuple[str, str]]]:
    """The images that can take labels, and every (path, image id) that the inbox has or had.

    It is scanned afresh: a night may be rewriting the snapshot, and a name may have gone to another image.
    """
    settings = workspace.settings.inbox
    sidecar = workspace.path(settings.sidecar)
    try:
        location = workspace.resolve(settings.location)
        images = scan_inbox(location, workspace.cache, settings.frame_seconds, sidecar).images
    except TalismanError as error:
        say(f"Only images that were handed out can take labels now. {error}")
        images = IMAGES.empty_table()
    past = past_names(workspace)
    files = list(zip(past["path"].to_pylist(), past["image_id"].to_pylist(), strict=True))
    files += zip(
        *_columns(workspace.cache / "inbox.parquet", "path", "digest"), strict=True
    )  # duplicates too
    in_datasets = (
        image_id
        for name in workspace.datasets
        for image_id in _columns(workspace.fingerprints / f"{name}.parquet", "digest")[0]
    )
    return rows_except(images, in_datasets), files


def _columns(file: Path, *names: str) -> list[list[str]]:
    """Empty if no night has written the file yet."""
    try:
        table = read_table(file, list(names))
    except FileNotFoundError:
        return [[] for _ in names]
    return [table[name].to_pylist() for name in names]


def export_batch(
    workspace: FleetLayout, batch: str | None, form: str, folder: Path | None, prelabels: bool
) -> tuple[Path, int]:
    """Write the batch's pending images for a labelling tool. By default the batch is the newest."""
    if form not in EXPORTERS:
        raise unknown("format", form, EXPORTERS)
    with open_ledger(workspace.ledger) as ledger:
        batches = [each.id for each in ledger.batches()]
        if not batches:
            raise TalismanError("There is no batch yet. Run `talisman nightly` first.")
        batch = Path(batch).name if batch else batches[-1]
        if batch not in batches:
            raise unknown("batch", batch, batches)
        image_ids = [pick.image_id for pick in ledger.picks(batch)]
    folder = folder or workspace.root / "exports" / batch / form
    handout = _handout(workspace, image_ids, prelabels)
    write_export(handout, form, folder)
    return folder, handout.images.num_rows


def pull_labels(workspace: FleetLayout) -> None:
    """Bring the ledger up to the Label Studio project's present state, if a server is named."""
    with label_studio.connect(workspace.settings.nightly.label_studio_project) as project:
        if project:
            with open_ledger(workspace.ledger) as ledger:
                known = {*ledger.images(), *ledger.handed_out()}
            labels = project.labels(known, _classes(workspace))
            say(f"From Label Studio. {import_labels(workspace, labels, ImportOptions(pulled=True))}")


def push_pending(workspace: FleetLayout) -> None:
    """Give each pending image that has no task one, whichever night it is from."""
    settings = workspace.settings.nightly
    with label_studio.connect(settings.label_studio_project) as project:
        if not project:
            return
        with open_ledger(workspace.ledger) as ledger:
            states = ledger.states()
        project.withdraw({image_id for image_id, state in states.items() if state == "rejected"})
        if (
            unsent := {image_id for image_id, state in states.items() if state == "pending"}
            - project.image_ids()
        ):
            project.send(_handout(workspace, unsent, settings.prelabels))
            say(f"Sent {len(unsent)} tasks to Label Studio")


def _handout(workspace: FleetLayout, image_ids: Collection[str], prelabels: bool) -> Handout:
    with open_ledger(workspace.ledger) as ledger:
        images, trained = rows_of(images_in(ledger, ["pending"]), image_ids), ledger.latest_model()
    boxes = {}
    if prelabels:
        boxes = boxes_by_image(
            _model_boxes(workspace, workspace.checkpoint(trained.path if trained else None), images)
        )
        with open_ledger(workspace.ledger, write=True) as ledger:
            ledger.add_prelabels(boxes)
    named = (box["label"] for each in boxes.values() for box in each)
    return Handout(images, list(dict.fromkeys([*_classes(workspace), *named])), boxes)


def _model_boxes(workspace: FleetLayout, checkpoint: Path | None, images: pa.Table) -> pa.Table:
    if not checkpoint:
        raise TalismanError("Pre-labels come from a model, and there is none yet. Turn `prelabels` off.")
    found = workspace.detect(checkpoint, paths_of(images))
    return found.filter(pc.greater_equal(found["score"], FOUND_SCORE))
