"""The flows. Prefect orders the stages and shows them; DVC decides whether each has work to do."""

from pathlib import Path

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from talisman.fleet.night import run_fleet
from talisman.reporting.summaries import batch_summary, model_summary, round_summary
from talisman.support.files import write_text
from talisman.support.locks import locked
from talisman.tasks.stage import stage_task
from talisman.workspace.create import extend_rounds, link_command
from talisman.workspace.layout import Workspace
from talisman.workspace.runner import outdated


@flow(name="talisman")
def round_flow(workspace: str = ".", round: int | None = None) -> None:
    """One round. In a study: that round, or else the first unfinished one, which is added if need be."""
    place = Workspace.at(workspace)
    if place.is_fleet:
        _fleet(place, retrain=True)
        return
    with locked(place.root, "run"):
        place = Workspace.at(workspace)  # the run that held the lock may have added a round
        stale = _prepare(place)
        chosen = place.cache / "flow-runs" / str(flow_run.id)  # so that a retry stays on its round
        if round is None:
            round = int(chosen.read_text()) if chosen.exists() else _first_unfinished(place, stale)
        write_text(chosen, str(round))
        extend_rounds(place, round)
        place = Workspace.at(workspace)
        _run_through(place, round, outdated(place))


@flow(name="talisman-study")
def study_flow(workspace: str = ".") -> None:
    """Every round that a study lists."""
    place = Workspace.at(workspace)
    with locked(place.root, "run"):
        _run_through(place, len(place.study.rounds), _prepare(place))


@flow(name="talisman-nightly")
def nightly_flow(workspace: str = ".") -> None:
    """One night's selection in a fleet workspace. It never trains."""
    _fleet(Workspace.fleet_at(workspace), retrain=False)


def _fleet(place: Workspace, retrain: bool) -> None:
    def run_stages(stages: list[str]) -> None:
        for stage in stages:
            stage_task(place, stage)

    run_fleet(
        place,
        run_stages,
        retrain,
        on_batch=lambda batch: _leave(f"batch-{batch.id}", batch_summary(place, batch)),
        on_model=lambda model: _leave(f"model-{Path(model.path).stem[:8]}", model_summary(model)),
    )


def _leave(key: str, markdown: str) -> None:
    create_markdown_artifact(markdown, key=key)


def _prepare(place: Workspace) -> set[str]:
    link_command(place.root)
    stage_task(place, "fingerprint")
    return outdated(place)


def _stages(place: Workspace, number: int) -> list[str]:
    names = ("embed", "select", "label", "train", "evaluate") if number else ("split", "train", "evaluate")
    return ["ingest"] * (not number) + [step.stage(name) for step in place.steps(number) for name in names]


def _first_unfinished(place: Workspace, stale: set[str]) -> int:
    listed = len(place.study.rounds)
    return max(1, next((n for n in range(listed + 1) if stale.intersection(_stages(place, n))), listed + 1))


def _run_through(place: Workspace, last: int, stale: set[str]) -> None:
    """Starting DVC costs a second, so stages before the first outdated one are not even asked about."""
    started = False
    for number in range(last + 1):
        for stage in _stages(place, number):
            started = started or stage in stale
            if started:
                stage_task(place, stage)
        if started or number == last:
            _leave(f"round-{number}", round_summary(place, number))
