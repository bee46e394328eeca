"""Taking people's labels back into a fleet, and keeping a Label Studio server in step with it."""

from pathlib import Path

import pyarrow as pa

from talisman.annotations.export_record import ExportRecord
from talisman.annotations.records import Labels
from talisman.data.tables import IMAGES, rows_except
from talisman.fleet.labeling import label_studio
from talisman.fleet.labeling.handouts import pending_handout, team_classes
from talisman.fleet.labeling.intake import Intake, take_labels
from talisman.fleet.labeling.past_names import columns_of, inbox_files
from talisman.fleet.labeling.verdicts import ImportOptions
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.transactions import open_ledger
from talisman.media.inbox import scan_inbox
from talisman.support.errors import TalismanError
from talisman.support.progress import say


def import_labels(workspace: FleetLayout, labels: Labels, options: ImportOptions) -> Intake:
    """Enter labels for images that were handed out, or that are in the inbox."""
    classes = team_classes(workspace)
    with open_ledger(workspace.ledger) as ledger:
        kept = ledger.images()
    is_by_id = all((record.image_id or Path(record.name).stem) in kept for record in labels.images)
    pool, other_files = (IMAGES.empty_table(), []) if is_by_id else _inbox(workspace)
    with open_ledger(workspace.ledger, write=not options.dry_run) as ledger:
        return take_labels(
            ledger, labels, pool, classes, options, other_files, ExportRecord(workspace.root).names()
        )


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
    in_datasets = (
        image_id
        for name in workspace.datasets
        for image_id in columns_of(workspace.fingerprints / f"{name}.parquet", "digest")[0]
    )
    return rows_except(images, in_datasets), inbox_files(workspace)


def pull_labels(workspace: FleetLayout) -> None:
    """Bring the ledger up to the Label Studio project's present state, if a server is named."""
    with label_studio.connect(workspace.settings.nightly.label_studio_project) as project:
        if project:
            with open_ledger(workspace.ledger) as ledger:
                known = {*ledger.images(), *ledger.handed_out()}
            labels = project.labels(known, team_classes(workspace))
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
            project.send(pending_handout(workspace, unsent, settings.prelabels))
            say(f"Sent {len(unsent)} tasks to Label Studio")
