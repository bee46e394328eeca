"""Moving a fleet's results out of DVC's hands and into the ledger. Each step can be repeated safely."""

import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa

from talisman.datasets.tables import rows_of
from talisman.errors import TalismanError
from talisman.files import digest_file, digest_values, read_json, replacing
from talisman.labeling.ledger import Ledger, open_ledger
from talisman.labeling.records import keep_images
from talisman.labeling.rows import Batch, Checkpoint, Model, Pick
from talisman.mining.picks import PICKS
from talisman.parquet import read_table, write_table
from talisman.progress import say
from talisman.reporting.review import write_review
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step, Workspace
from talisman.workspace.models import latest_checkpoint


def _inputs(workspace: Workspace) -> str:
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
    return digest_values(
        tables,
        read_json(data / "targets.json"),
        read_json(snapshot / "model.json"),
        workspace.fleet.select.min_similarity,
    )


def _pool_ids(workspace: Workspace) -> Iterator[str]:
    for batch in read_table(workspace.snapshot / "pool.parquet", ["image_id"]).to_batches(10_000):
        yield from batch["image_id"].to_pylist()


def reason_to_hold(workspace: Workspace) -> str | None:
    """Why no batch is due, if none is."""
    with open_ledger(workspace.ledger) as ledger:
        pending = ledger.counts()["pending"]
        if pending >= workspace.fleet.nightly.max_pending:
            return f"{pending} images are still out, which reaches `nightly.max_pending`"
        if not any(_pool_ids(workspace)):
            return "the inbox has no image that was not already picked"
        is_news = ledger.is_news(_inputs(workspace), _pool_ids(workspace))
        return None if is_news else "there are no new images or labels"


def record_batch(workspace: Workspace) -> Batch | None:
    """Enter the selection's picks in the ledger. That commit is the moment at which they are handed out."""
    settings, run = workspace.fleet, workspace.run(Step())
    pool = Catalog(workspace).read_images(workspace.snapshot / "pool.parquet")
    checkpoint = latest_checkpoint(workspace)
    with open_ledger(workspace.ledger, write=True) as ledger:
        ledger.add_night(_inputs(workspace), _pool_ids(workspace))
        states = ledger.states()
        # People may have labelled some since the snapshot.
        picks = [
            pick for pick in read_table(run / "picks.parquet").to_pylist() if pick["image_id"] not in states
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
            id=f"{night}-{len(ledger.batches()) + 1:04d}",
            size=len(picks),
            candidates=pool.num_rows,
            strategy=settings.strategy,
            vectors=read_json(run / "embeddings.json")["fingerprint"],
            model=Checkpoint(path=str(checkpoint), digest=digest_file(checkpoint)) if checkpoint else None,
            targets=read_json(workspace.data / "targets.json"),
            classes=read_json(workspace.data / "classes.json"),
            examples=read_json(run / "examples.json"),
        )
        ledger.add_batch(batch, [Pick(**pick) for pick in picks])
    return batch


def publish_batches(workspace: Workspace) -> list[Batch]:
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


def _keep(trained: Path, kept: Path) -> None:
    with replacing(kept) as scratch:
        shutil.copyfile(trained, scratch)


def mend_model(workspace: Workspace) -> None:
    """A kept model is named by its hash. If it is damaged, the training stage's own copy may serve."""
    with open_ledger(workspace.ledger) as ledger:
        latest = ledger.latest_model()
    if not latest:
        return
    kept, trained = workspace.root / latest.path, workspace.run(Step()) / "model/model.pth"
    sound = next((file for file in (kept, trained) if file.exists() and digest_file(file) == kept.stem), None)
    if not sound:
        raise TalismanError(f"{kept} is missing or damaged. Restore it from a backup, or run `talisman run`.")
    if sound != kept:
        say(f"{kept} was missing or damaged, and is restored")
        _keep(trained, kept)


def adopt_model(workspace: Workspace) -> Model | None:
    """Make the model just trained the fleet's own, with its scores. None if it already is, or there is none."""
    trained = workspace.run(Step()) / "model/model.pth"
    if not trained.exists():
        return None
    kept = workspace.ledger / "models" / f"{digest_file(trained)}.pth"
    model = Model(
        path=str(kept.relative_to(workspace.root)), metrics=read_json(workspace.run(Step()) / "metrics.json")
    )
    with open_ledger(workspace.ledger, write=True) as ledger:
        if not kept.exists():
            _keep(trained, kept)
        if (latest := ledger.latest_model()) and latest.path == model.path:
            return None
        ledger.add_model(model)
    return model
