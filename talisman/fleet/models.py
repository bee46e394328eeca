"""Keeping a fleet's trained models in its ledger, out of DVC's hands."""

import shutil
from pathlib import Path

from talisman.evaluation.comparison import is_clearly_worse
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.rows import Model
from talisman.fleet.ledger.transactions import open_ledger
from talisman.support.errors import TalismanError
from talisman.support.files import digest_file, read_json, replacing
from talisman.support.parquet import read_notes
from talisman.support.progress import say
from talisman.workspace.layout import Step


def _keep(trained: Path, kept: Path) -> None:
    with replacing(kept) as scratch:
        shutil.copyfile(trained, scratch)


def mend_model(workspace: FleetLayout) -> None:
    """A kept model is named by its hash. If it is damaged, the training stage's own copy may serve."""
    with open_ledger(workspace.ledger) as ledger:
        latest = ledger.latest_model()
    if not latest:
        return
    kept, trained = workspace.root / latest.path, workspace.new_model
    sound = next((file for file in (kept, trained) if file.exists() and digest_file(file) == kept.stem), None)
    if not sound:
        raise TalismanError(f"{kept} is missing or damaged. Restore it from a backup, or run `talisman run`.")
    if sound != kept:
        say(f"{kept} was missing or damaged, and is restored")
        _keep(trained, kept)


def keep_model(workspace: FleetLayout) -> Model | None:
    """Enter the model just trained in the ledger. It is adopted unless it is clearly worse on the holdout.

    None if there is no such model, or nothing new to say of it.
    """
    trained, is_own = workspace.new_model, workspace.settings.has_own_model
    is_given = trained == workspace.given_model  # and so in use, however it scores
    if not trained.exists():
        return None
    kept = workspace.ledger / "models" / f"{digest_file(trained)}{trained.suffix}"
    metrics = read_json(workspace.run(Step()) / "metrics.json")
    if is_given and "targets" not in metrics:
        return None
    model = Model(
        path=str(kept.relative_to(workspace.root)),
        config=None if is_own else str(kept.with_suffix(".py").relative_to(workspace.root)),
        folder=read_notes(trained).get("folder") if is_own else None,
        metrics=metrics,
        adopted=is_given or not is_clearly_worse(metrics),
    )
    if not kept.exists():
        _keep(trained, kept)
    if trained.with_suffix(".py").exists():
        _keep(trained.with_suffix(".py"), kept.with_suffix(".py"))
    elif not (is_own or kept.with_suffix(".py").exists()):  # 0.1.0 saved no config
        from talisman.detection.mmdet.stock_config import write_stock_config

        write_stock_config(
            workspace.detector_config, workspace.detector(kept).classes(), kept.with_suffix(".py")
        )
    with open_ledger(workspace.ledger, write=True) as ledger:
        last = next(reversed(ledger.models()), None)
        if last and last.path == model.path and (last.adopted or not model.adopted):
            return None
        ledger.add_model(model)
    return model
