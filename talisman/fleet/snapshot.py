"""Scan a fleet's inbox, and copy out the ledger's present state for the other stages to depend on."""

import pyarrow as pa

from talisman.data.tables import among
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
    pool = _candidates(workspace)
    pa.default_memory_pool().release_unused()
    Catalog(workspace).remember("inbox", pool["image_id"], pool["path"])
    write_images(workspace.snapshot / "pool.parquet", pool)


def _candidates(workspace: FleetLayout) -> pa.Table:
    """The inbox's images that may be picked. A large inbox is copied once, and let go on return."""
    settings = workspace.settings.inbox
    sidecar = workspace.path(settings.sidecar)
    inbox = scan_inbox(
        workspace.resolve(settings.location), workspace.cache, settings.frame_seconds, sidecar, settings.only
    )
    inbox.report_skipped()
    images, spent = inbox.images, _copy_ledger(workspace)
    note_overwritten(workspace, images)
    snapshot_predictions(workspace, images)

    is_free = ~among(images["image_id"], spent).to_numpy()
    counts = {"picked or labelled before": len(images) - int(is_free.sum())}
    left_out = {"left out by `inbox.only`": inbox.filtered}
    for name in workspace.datasets:  # images that already have labels are no candidates
        labelled = read_table(workspace.fingerprints / f"{name}.parquet")["digest"]
        is_labelled = is_free & among(images["image_id"], labelled).to_numpy()
        left_out[f"in `{name}`"] = images.filter(is_labelled)
        is_free &= ~is_labelled
    Catalog(workspace).remember_left_out(left_out, inbox.skipped)
    counts |= {reason: len(each) for reason, each in left_out.items()} | {"set aside": len(inbox.skipped)}
    say(
        f"The inbox has {len(images) + len(inbox.filtered):,} images, of which {is_free.sum():,} are candidates"
    )
    if any(counts.values()):
        say(f"The others: {counted(counts)}")
    pa.default_memory_pool().release_unused()
    return images.filter(is_free)


def _copy_ledger(workspace: FleetLayout) -> set[str]:
    """Returns the ids of the images that were picked or labelled."""
    folder = workspace.snapshot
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
    Catalog(workspace).remember("kept", kept["image_id"], kept["path"])
    return spent
