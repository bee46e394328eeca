"""The order of a fleet's night and round."""

from collections.abc import Callable
from pathlib import Path

from talisman.fleet.labeling.exchange import pull_labels, push_pending
from talisman.fleet.layout import FleetLayout
from talisman.fleet.models import keep_model, mend_model
from talisman.fleet.publish import (
    publish_batches,
    reason_for_no_picks,
    reason_to_hold,
    record_batch,
)
from talisman.fleet.report import batch_summary, model_summary
from talisman.support.errors import TalismanError
from talisman.support.locks import locked
from talisman.support.progress import say
from talisman.workspace.layout import Observer
from talisman.workspace.runner import reproduce


def run_night(workspace: FleetLayout, observer: Observer, retrain: bool = False) -> None:
    """Take labels back, retrain if asked, and hand out a batch if one is due."""
    with locked(workspace.root, "run"):
        trouble = _attempt(pull_labels, workspace)
        reproduce(workspace, ["fingerprint", "snapshot", "ingest", "query"], observer)
        if retrain:
            reproduce(workspace, ["train", "evaluate"], observer)
            if model := keep_model(workspace):
                say(model_summary(model))
                observer.summary(f"model-{Path(model.path).stem[:8]}", model_summary(model))
                reproduce(workspace, ["snapshot"], observer)
        mend_model(workspace)
        # Embedding goes on while batches are held back, so that no night has a backlog to pay for.
        reason = reason_to_hold(workspace)
        reproduce(workspace, ["embed"] if reason else ["embed", "select"], observer)
        if reason or not record_batch(workspace):
            say(f"No new batch: {reason or reason_for_no_picks(workspace)}.")
        for batch in publish_batches(workspace):
            say(f"Batch of {batch.size}: {workspace.root / 'batches' / batch.id}")
            observer.summary(f"batch-{batch.id}", batch_summary(workspace, batch))
        if trouble := _attempt(push_pending, workspace) or trouble:
            raise trouble


def _attempt(exchange: Callable[[FleetLayout], None], workspace: FleetLayout) -> TalismanError | None:
    """A labelling server that is down must not cost the night its batch."""
    try:
        exchange(workspace)
    except TalismanError as error:
        return error
    return None
