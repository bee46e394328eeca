"""What state a fleet is in, and why an image was picked or not."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from talisman.data.tables import paths_of
from talisman.data.targets import Target, hits
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.rows import STATES
from talisman.fleet.ledger.tables import labeled_dataset
from talisman.fleet.ledger.transactions import open_ledger
from talisman.fleet.steps import as_targets
from talisman.reporting.audit import candidates_for, count_images, identify, reasons_for
from talisman.search.account import Account
from talisman.support.files import digest_file
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step


def status(workspace: FleetLayout) -> dict[str, Any]:
    """Counts by state, and each batch's hit rate. A fleet's `pool` is as of the inbox's last scan."""
    with open_ledger(workspace.ledger) as ledger:
        states, returned, counts = ledger.states(), labeled_dataset(ledger), ledger.counts()
        batches, picks = ledger.batches(), ledger.picks()
    members: dict[str, list[str]] = {batch.id: [] for batch in batches}
    for pick in picks:
        members[pick.batch].append(pick.image_id)
    rows, hit_ids = [], {}
    for names in {tuple(batch.targets) for batch in batches}:
        targets = [Target.parse(name) for name in names]
        hit_ids[names] = set(hits(as_targets(workspace, returned, targets), targets).image_ids)
    for batch in batches:
        own = members[batch.id]
        row = {state: sum(states[image_id] == state for image_id in own) for state in STATES}
        found, came_back = len(hit_ids[tuple(batch.targets)].intersection(own)), row["labeled"] + row["empty"]
        rows.append(
            {
                "id": batch.id,
                "size": len(own),
                **row,
                "hits": found,
                "hit_rate": found / came_back if came_back else None,
            }
        )
    pool = count_images(workspace.snapshot / "pool.parquet", states)
    return {"pool": pool, **counts, "batches": rows}


def _why_not(workspace: FleetLayout, image: str, kept: Mapping[str, str]) -> list[str] | None:
    """As of the last night. None if the image is one of those that the ledger has `kept`."""
    if Path(image).is_file() and digest_file(Path(image)) in kept:
        return None
    catalog, pool_file = Catalog(workspace), workspace.snapshot / "pool.parquet"
    left_out = {row["image_id"] or row["path"]: row for row in catalog.left_out().to_pylist()}
    paths = paths_of(catalog.read_images(pool_file)) if pool_file.exists() else {}
    paths |= {key: row["path"] for key, row in left_out.items()}
    if not Path(image).is_file() and candidates_for(image, kept):
        return None
    key = identify(
        image, {**paths, **kept}, "was never picked here, and was not in the inbox at its last scan"
    )
    if key in kept:
        return None
    picks_file = workspace.run(Step()) / "picks.parquet"
    if key in left_out:
        cause = left_out[key]["reason"]
    else:
        with open_ledger(workspace.ledger) as ledger:
            is_judged = picks_file.exists() and ledger.was_considered(key)
        cause = (
            Account.read(picks_file).explain(key)
            if is_judged
            else "a candidate that no selection has seen yet"
        )
    return [f"image     {paths[key]}", f"skipped   {cause}"]


def why(workspace: FleetLayout, image: str) -> list[str]:
    """When and why the image was picked, and what became of it; or why it was not."""
    with open_ledger(workspace.ledger) as ledger:
        images = ledger.images()
    paths = {image_id: kept.path for image_id, kept in images.items()}
    if skipped := _why_not(workspace, image, paths):
        return skipped
    image_id = identify(image, paths)
    with open_ledger(workspace.ledger) as ledger:
        pick, history = ledger.pick(image_id), ledger.history(image_id)
        batches = {batch.id: batch for batch in ledger.batches()}
    lines = [f"image     {image_id} ({images[image_id].path})"]
    if clip := images[image_id].attributes.get("clip_ms"):
        lines.append(f"frame     {int(clip) / 1000:g} s into {images[image_id].video}")
    if pick:
        batch = batches[pick.batch]
        model = f"{batch.model.path} ({batch.model.digest})" if batch.model else "no detector"
        lines += [
            f"night     batch {batch.id}, made {batch.at} by {batch.strategy} "
            f"from {batch.candidates:,} candidates",
            f"model     {model}; vectors {batch.vectors}",
            *reasons_for(dict(pick)),
        ]
    labels = [
        f"{label.state:<9} {label.at}, {len(label.boxes)} boxes, from {label.source}" for label in history
    ]
    return lines + (labels or ["pending"])
