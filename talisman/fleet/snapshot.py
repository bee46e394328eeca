"""Scan a fleet's inbox, and copy out the ledger's present state for the other stages to depend on."""

from talisman.data.tables import rows_except, rows_of
from talisman.fleet.labeling.past_names import note_overwritten
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.rows import STATES
from talisman.fleet.ledger.tables import accepted_picks, images_in, labeled_dataset
from talisman.fleet.ledger.transactions import open_ledger
from talisman.fleet.own_predictions import snapshot_predictions
from talisman.media.inbox import scan_inbox
from talisman.support.files import write_json
from talisman.support.parquet import read_table
from talisman.support.progress import counted, say
from talisman.workspace.catalog import Catalog, write_dataset, write_images
from talisman.workspace.layout import Step


def take_snapshot(workspace: FleetLayout, _step: Step) -> None:
    settings, folder, catalog = workspace.settings.inbox, workspace.snapshot, Catalog(workspace)
    sidecar = workspace.path(settings.sidecar)
    inbox = scan_inbox(
        workspace.resolve(settings.location), workspace.cache, settings.frame_seconds, sidecar, settings.only
    )
    inbox.report_skipped()
    with open_ledger(workspace.ledger) as ledger:
        kept, trained = images_in(ledger, STATES), ledger.latest_model()
        spent = ledger.spent_ids()
        served = dict.fromkeys(pick.target for pick in reversed(ledger.picks()) if pick.target)
        write_dataset(folder / "labels", labeled_dataset(ledger))
        for name, answered in zip(("accepted", "corrected"), accepted_picks(ledger), strict=True):
            write_dataset(folder / name, answered)
        for state in ("pending", "rejected"):
            write_images(folder / f"{state}.parquet", images_in(ledger, [state]))
    write_json(folder / "model.json", {"trained": trained.path if trained else None})
    write_json(folder / "served.json", list(reversed(served)))

    pool, left_out = rows_except(inbox.images, spent), {"left out by `inbox.only`": inbox.filtered}
    counts = {"picked or labelled before": inbox.images.num_rows - pool.num_rows}
    for name in workspace.datasets:  # images that already have labels are no candidates
        labelled = read_table(workspace.fingerprints / f"{name}.parquet")["digest"]
        left_out[f"in `{name}`"], pool = rows_of(pool, labelled), rows_except(pool, labelled)
    write_images(folder / "pool.parquet", pool)
    note_overwritten(workspace, inbox.images)
    snapshot_predictions(workspace, inbox.images)
    catalog.remember("inbox", pool["image_id"], pool["path"])
    catalog.remember("kept", kept["image_id"], kept["path"])
    catalog.remember_left_out(left_out, inbox.skipped)
    counts |= {reason: images.num_rows for reason, images in left_out.items()} | {
        "set aside": len(inbox.skipped)
    }
    found = inbox.images.num_rows + inbox.filtered.num_rows
    say(f"The inbox has {found:,} images, of which {pool.num_rows:,} are candidates")
    if any(counts.values()):
        say(f"The others: {counted(counts)}")
