"""Scan a fleet's inbox, and copy out the ledger's present state for the other stages to depend on."""

from pathlib import Path

from talisman.datasets.inbox import scan_inbox
from talisman.datasets.tables import rows_except
from talisman.files import write_json
from talisman.labeling.ledger import open_ledger
from talisman.labeling.records import images_in, labeled_dataset
from talisman.labeling.rows import STATES
from talisman.parquet import read_table
from talisman.progress import say
from talisman.workspace.catalog import Catalog, write_dataset, write_images
from talisman.workspace.layout import Step, Workspace


def run(workspace: Workspace, _step: Step) -> None:
    settings, folder, catalog = workspace.fleet.inbox, workspace.snapshot, Catalog(workspace)
    sidecar = Path(workspace.resolve(settings.sidecar)) if settings.sidecar else None
    inbox = scan_inbox(
        workspace.resolve(settings.location), workspace.cache, settings.frame_seconds, sidecar, settings.only
    )
    inbox.report_skipped()
    with open_ledger(workspace.ledger) as ledger:
        kept, trained = images_in(ledger, STATES), ledger.latest_model()
        write_dataset(folder / "labels", labeled_dataset(ledger))
        for state in ("pending", "rejected"):
            write_images(folder / f"{state}.parquet", images_in(ledger, [state]))
    write_json(folder / "model.json", {"trained": trained.path if trained else None})

    taken = kept["image_id"].to_pylist()
    for name in workspace.datasets:  # images that already have labels are no candidates
        taken += read_table(workspace.fingerprints / f"{name}.parquet")["digest"].to_pylist()
    pool = rows_except(inbox.images, taken)
    write_images(folder / "pool.parquet", pool)
    catalog.remember("inbox", pool["image_id"], pool["path"])
    catalog.remember("kept", kept["image_id"], kept["path"])
    say(f"The inbox has {inbox.images.num_rows:,} images, of which {pool.num_rows:,} are candidates")
