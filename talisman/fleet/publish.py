"""Moving a night's picks out of DVC's hands and into the ledger. Each step can be repeated safely."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
from pydantic import ValidationError

from talisman.data.tables import rows_of
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.rows import Batch, Checkpoint, Pick
from talisman.fleet.ledger.tables import keep_images
from talisman.fleet.ledger.transactions import Ledger, open_ledger
from talisman.fleet.settings import FleetSettings
from talisman.reporting.review import write_review
from talisman.search.account import Account
from talisman.search.picks import PICKS
from talisman.support.files import digest_file, digest_values, read_json
from talisman.support.parquet import read_table, write_table
from talisman.support.yaml_text import parse_yaml
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step


def _inputs(workspace: FleetLayout) -> str:
    """All that calls for a new batch when it changes, new images aside."""
    snapshot, data = workspace.snapshot, workspace.data
    files = [
        snapshot / "labels/boxes.parquet",
        snapshot / "labels/images.parquet",
        snapshot / "rejected.parquet",
    ]
    files += [data / "examples/boxes.parquet", workspace.fingerprints / "labeled.parquet"]
    # Their bytes would change with pyarrow's version.
    tables = [read_table(file).to_pydict() for file in files]
    if (accepted := read_table(snapshot / "accepted/boxes.parquet")).num_rows:
        tables.append(accepted.to_pydict())
    if workspace.settings.predictions.location:
        tables.append({"predictions": digest_file(workspace.predictions_file)})
    return digest_values(
        tables,
        read_json(data / "targets.json"),
        read_json(snapshot / "model.json"),
        workspace.settings.select.min_similarity,
    )


def _selection_settings(workspace: FleetLayout) -> str:
    """A change to any of these calls for a new batch too."""
    settings = workspace.settings
    chosen = settings.model_dump(
        include={"select", "strategy", "embed", "precision", "text"}, exclude_defaults=True
    )
    return digest_values(chosen, settings.inbox.only)


def _pool_ids(workspace: FleetLayout) -> Iterator[str]:
    for batch in read_table(workspace.snapshot / "pool.parquet", ["image_id"]).to_batches(10_000):
        yield from batch["image_id"].to_pylist()


def reason_to_hold(workspace: FleetLayout) -> str | None:
    """Why no batch is due, if none is."""
    with open_ledger(workspace.ledger) as ledger:
        pending = ledger.counts()["pending"]
        if pending >= workspace.settings.nightly.max_pending:
            return f"{pending} images are still out, which reaches `nightly.max_pending`"
        if not any(_pool_ids(workspace)):
            return "the inbox has no image that was not already picked"
        inputs = _inputs(workspace)
        as_recorded = [f"{inputs} {_selection_settings(workspace)}"]
        if _selected_with_these_settings(workspace):
            as_recorded.append(inputs)
        is_news = all(ledger.is_news(each, _pool_ids(workspace)) for each in as_recorded)
        return None if is_news else "there are no new images or labels, and no selection setting has changed"


def _selected_with_these_settings(workspace: FleetLayout) -> bool:
    """0.1.0 recorded no settings with a night. DVC did."""
    lock = workspace.root / "dvc.lock"
    stages = parse_yaml(lock.read_text("utf-8"), "safe")["stages"] if lock.exists() else {}
    then: dict[str, object] = {}
    for stage in ("embed", "select"):
        then |= stages.get(stage, {}).get("params", {}).get("params.yaml", {})
    with suppress(ValidationError):  # as when they had no words, and there is a `text` now
        return FleetSettings.model_validate(workspace.settings.model_dump() | then) == workspace.settings
    return False


def record_batch(workspace: FleetLayout) -> Batch | None:
    """Enter the selection's picks in the ledger. That commit is the moment at which they are handed out."""
    settings, run = workspace.settings, workspace.run(Step())
    pool = Catalog(workspace).read_images(workspace.snapshot / "pool.parquet")
    checkpoint = workspace.latest_model_file()
    with open_ledger(workspace.ledger, write=True) as ledger:
        ledger.add_night(f"{_inputs(workspace)} {_selection_settings(workspace)}", _pool_ids(workspace))
        spent = ledger.spent_ids()
        # People may have labelled some since the snapshot.
        picks = [
            pick for pick in read_table(run / "picks.parquet").to_pylist() if pick["image_id"] not in spent
        ]
        picks = picks[: max(0, settings.nightly.max_pending - ledger.counts()["pending"])]
        if not picks:
            return None
        keep_images(ledger, rows_of(pool, [pick["image_id"] for pick in picks]))
        images = ledger.images()
        for rank, pick in enumerate(picks, start=1):
            image = images[pick["image_id"]]
            is_frame = "clip_ms" in image.attributes  # whose file goes when its clip does
            pick.update(rank=rank, path=str(ledger.copy_of(image)) if is_frame else image.path)
        night = datetime.now(ZoneInfo(settings.nightly.timezone)).date()
        batch = Batch(
            id=ledger.next_batch_id(night),
            size=len(picks),
            candidates=pool.num_rows,
            strategy=settings.strategy,
            vectors=read_json(run / "embeddings.json")["fingerprint"],
            model=Checkpoint(path=str(checkpoint), digest=digest_file(checkpoint)) if checkpoint else None,
            targets=read_json(workspace.data / "targets.json"),
            classes=read_json(workspace.data / "classes.json"),
            examples=read_json(run / "examples.json"),
            passed_over=Account.read(run / "picks.parquet").passed_over,
        )
        ledger.add_batch(batch, [Pick(**pick) for pick in picks])
    return batch


def reason_for_no_picks(workspace: FleetLayout) -> str:
    """Why the selection that has just run gave no batch."""
    account = Account.read(workspace.run(Step()) / "picks.parquet")
    return "its picks were labelled, or others went out, meanwhile" if account.picked else account.shortfall()


def publish_batches(workspace: FleetLayout) -> list[Batch]:
    """Write the folder of each batch in the ledger that has none, and return those batches."""
    with open_ledger(workspace.ledger) as ledger:
        missing = [
            batch for batch in ledger.batches() if not (workspace.root / "batches" / batch.id).exists()
        ]
        for batch in missing:
            _write_batch(ledger, batch, workspace.cache / "batch", workspace.root / "batches" / batch.id)
    return missing


def _write_batch(ledger: Ledger, batch: Batch, scratch: Path, folder: Path) -> None:
    picks, images = [pick.model_dump() for pick in ledger.picks(batch.id)], ledger.images()
    shutil.rmtree(scratch, ignore_errors=True)
    write_table(scratch / "picks.parquet", pa.Table.from_pylist(picks, PICKS))
    copies = {pick["image_id"]: str(ledger.copy_of(images[pick["image_id"]])) for pick in picks}
    write_review(scratch / "review.html", f"Batch {batch.id}", picks, batch.examples, copies, can_reject=True)
    folder.parent.mkdir(exist_ok=True)
    scratch.rename(folder)
