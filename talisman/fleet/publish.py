"""Moving a fleet's results out of DVC's hands and into the ledger. Each step can be repeated safely."""

import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa

from talisman.data.tables import rows_of
from talisman.detection.files import DetectorFiles
from talisman.evaluation.comparison import is_clearly_worse
from talisman.fleet.ledger.rows import Batch, Checkpoint, Model, Pick
from talisman.fleet.ledger.tables import keep_images
from talisman.fleet.ledger.transactions import Ledger, open_ledger
from talisman.reporting.review import write_review
from talisman.search.account import Account
from talisman.search.picks import PICKS
from talisman.support.errors import TalismanError
from talisman.support.files import digest_file, digest_values, read_json, replacing
from talisman.support.parquet import read_table, write_table
from talisman.support.progress import say
from talisman.support.yaml_text import parse_yaml
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step, Workspace
from talisman.workspace.models import detector_config, latest_checkpoint
from talisman.workspace.settings import FleetSettings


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


def _selection_settings(workspace: Workspace) -> str:
    """A change to any of these calls for a new batch too."""
    settings = workspace.fleet
    chosen = settings.model_dump(include={"select", "strategy", "embed", "precision"}, exclude_defaults=True)
    return digest_values(chosen, settings.inbox.only)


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
        inputs = _inputs(workspace)
        as_recorded = [f"{inputs} {_selection_settings(workspace)}"]
        if _selected_with_these_settings(workspace):
            as_recorded.append(inputs)
        is_news = all(ledger.is_news(each, _pool_ids(workspace)) for each in as_recorded)
        return None if is_news else "there are no new images or labels, and no selection setting has changed"


def _selected_with_these_settings(workspace: Workspace) -> bool:
    """0.1.0 recorded no settings with a night. DVC did."""
    lock = workspace.root / "dvc.lock"
    stages = parse_yaml(lock.read_text("utf-8"), "safe")["stages"] if lock.exists() else {}
    then: dict[str, object] = {}
    for stage in ("embed", "select"):
        then |= stages.get(stage, {}).get("params", {}).get("params.yaml", {})
    return FleetSettings.model_validate(workspace.fleet.model_dump() | then) == workspace.fleet


def record_batch(workspace: Workspace) -> Batch | None:
    """Enter the selection's picks in the ledger. That commit is the moment at which they are handed out."""
    settings, run = workspace.fleet, workspace.run(Step())
    pool = Catalog(workspace).read_images(workspace.snapshot / "pool.parquet")
    checkpoint = latest_checkpoint(workspace)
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


def reason_for_no_picks(workspace: Workspace) -> str:
    """Why the selection that has just run gave no batch."""
    account = Account.read(workspace.run(Step()) / "picks.parquet")
    return "its picks were labelled, or others went out, meanwhile" if account.picked else account.shortfall()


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


def keep_model(workspace: Workspace) -> Model | None:
    """Enter the model just trained in the ledger. It is adopted unless it is clearly worse on the holdout.

    None if there is no such model, or nothing new to say of it.
    """
    trained = workspace.run(Step()) / "model/model.pth"
    if not trained.exists():
        return None
    kept = workspace.ledger / "models" / f"{digest_file(trained)}.pth"
    metrics = read_json(workspace.run(Step()) / "metrics.json")
    model = Model(
        path=str(kept.relative_to(workspace.root)),
        config=str(kept.with_suffix(".py").relative_to(workspace.root)),
        metrics=metrics,
        adopted=not is_clearly_worse(metrics),
    )
    if not kept.exists():
        _keep(trained, kept)
    if trained.with_suffix(".py").exists():
        _keep(trained.with_suffix(".py"), kept.with_suffix(".py"))
    elif not kept.with_suffix(".py").exists():  # 0.1.0 saved no config
        DetectorFiles(detector_config(workspace), kept).save_config()
    with open_ledger(workspace.ledger, write=True) as ledger:
        last = next(reversed(ledger.models()), None)
        if last and last.path == model.path and (last.adopted or not model.adopted):
            return None
        ledger.add_model(model)
    return model
