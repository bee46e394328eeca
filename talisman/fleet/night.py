"""The order of a fleet's night and round. `run_stages` runs DVC stages, as Prefect tasks or plainly."""

from collections.abc import Callable

from talisman.fleet.labeling.exchange import pull_labels, push_pending
from talisman.fleet.ledger.rows import Batch, Model
from talisman.fleet.publish import (
    keep_model,
    mend_model,
    publish_batches,
    reason_for_no_picks,
    reason_to_hold,
    record_batch,
)
from talisman.reporting.summaries import model_summary
from talisman.support.errors import TalismanError
from talisman.support.locks import locked
from talisman.support.progress import say
from talisman.workspace.layout import Workspace


def run_fleet(
    workspace: Workspace,
    run_stages: Callable[[list[str]], None],
    retrain: bool,
    on_batch: Callable[[Batch], None] = lambda _: None,
    on_model: Callable[[Model], None] = lambda _: None,
) -> None:
    with locked(workspace.root, "run"):
        trouble = _attempt(pull_labels, workspace)
        run_stages(["fingerprint", "snapshot", "ingest", "query"])
        if retrain:
            run_stages(["train", "evaluate"])
            if model := keep_model(workspace):
                say(model_summary(model))
                on_model(model)
                run_stages(["snapshot"])
        mend_model(workspace)
        # Embedding goes on while batches are held back, so that no night has a backlog to pay for.
        reason = reason_to_hold(workspace)
        run_stages(["embed"] if reason else ["embed", "select"])
        if reason or not record_batch(workspace):
            say(f"No new batch: {reason or reason_for_no_picks(workspace)}.")
        for batch in publish_batches(workspace):
            say(f"Batch of {batch.size}: {workspace.root / 'batches' / batch.id}")
            on_batch(batch)
        if trouble := _attempt(push_pending, workspace) or trouble:
            raise trouble


def _attempt(exchange: Callable[[Workspace], None], workspace: Workspace) -> TalismanError | None:
    """A labelling server that is down must not cost the night its batch."""
    try:
        exchange(workspace)
    except TalismanError as error:
        return error
    return None
