"""Running a study's rounds. DVC decides which stages have work to do."""

from collections.abc import Iterable

from talisman.reporting.summaries import markdown_table, points
from talisman.study.layout import StudyLayout
from talisman.study.settings import Round
from talisman.support.files import read_json
from talisman.workspace.create import update_settings
from talisman.workspace.layout import Observer
from talisman.workspace.runner import outdated, reproduce


def next_round(workspace: StudyLayout) -> int:
    """The first that is unfinished, or one after those listed."""
    stale, listed = outdated(workspace), len(workspace.settings.rounds)
    return max(
        1, next((n for n in range(listed + 1) if stale.intersection(_stages(workspace, n))), listed + 1)
    )


def list_rounds(workspace: StudyLayout, count: int) -> None:
    """Have `params.yaml` list at least that many."""
    if count > len(workspace.settings.rounds):
        update_settings(
            workspace.root, {"rounds": [Round.number(n).model_dump() for n in range(1, count + 1)]}
        )


def run_through(workspace: StudyLayout, last: int, observer: Observer) -> None:
    """Bring rounds 0 to `last` up to date, and show each one's summary."""
    summarising = _Summarising(workspace, last, observer)
    reproduce(workspace, ["fingerprint", *summarising.round_of], summarising)  # starting DVC takes a second
    summarising.finished_before(last + 1)


class _Summarising(Observer):
    """Passes stages on, and each round's summary once a later round has begun."""

    def __init__(self, workspace: StudyLayout, last: int, observer: Observer) -> None:
        self._workspace, self._observer, self._summarised = workspace, observer, 0
        self.round_of = {stage: number for number in range(last + 1) for stage in _stages(workspace, number)}

    def stage(self, name: str, lines: Iterable[str]) -> None:
        self.finished_before(self.round_of.get(name, 0))
        self._observer.stage(name, lines)

    def finished_before(self, current: int) -> None:
        for number in range(self._summarised, current):
            self._observer.summary(f"round-{number}", round_summary(self._workspace, number))
            self._summarised = number + 1


def _stages(workspace: StudyLayout, number: int) -> list[str]:
    names = ("embed", "select", "label", "train", "evaluate") if number else ("split", "train", "evaluate")
    return ["ingest"] * (not number) + [
        step.stage(name) for step in workspace.steps(number) for name in names
    ]


def round_summary(workspace: StudyLayout, number: int) -> str:
    """A Markdown table of each seed's and strategy's picks and scores."""
    rows = []
    for step in workspace.steps(number):
        metrics = read_json(workspace.run(step) / "metrics.json")
        picked = [metrics["target_images_picked"], metrics["target_objects_picked"]]
        rows.append(
            [
                step.seed,
                step.strategy or "seed set",
                *picked,
                points(metrics["target_ap"]),
                points(metrics["map"]),
            ]
        )
    header = ["seed", "strategy", "target images picked", "target objects picked", "target AP", "mAP"]
    return f"## Round {number}\n\n{markdown_table(header, rows)}\n"
