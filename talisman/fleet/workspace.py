"""A fleet, as the stages and commands see a workspace."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from talisman.data.tables import Dataset
from talisman.fleet import audit, report, steps
from talisman.fleet.layout import FleetLayout
from talisman.media.inbox import MEDIA_SUFFIXES, count_by_kind
from talisman.media.scan import list_location
from talisman.workspace.layout import Observer, Problem

if TYPE_CHECKING:
    from talisman.embedding.embeddings import Embeddings


class Fleet(FleetLayout):
    problem, training_set, train, evaluate = steps.problem, steps.training_set, steps.train, steps.evaluate
    status, why, report = audit.status, audit.why, report.write_report

    def evict(self, stores: Sequence["Embeddings"], problem: Problem, new_shards: set[Path]) -> None:
        steps.evict_unused_shards(stores, problem, new_shards)

    def run_rounds(self, observer: Observer, last: int | None = None) -> None:
        from talisman.fleet.night import run_night

        run_night(self, observer, retrain=True)

    def pool_files(self, labels: Dataset) -> tuple[int, str]:
        inbox = list_location(self.resolve(self.settings.inbox.location), MEDIA_SUFFIXES)
        closed = "".join(f"; {folder}: {reason}" for folder, reason in inbox.closed[:3])
        return len(inbox.files), f", and {count_by_kind(inbox.files)} to pick from{closed}"

    def checks(self) -> dict[str, Callable[[], str]]:
        from talisman.fleet.labeling import label_studio

        def labeling() -> str:
            with label_studio.connect(self.settings.nightly.label_studio_project) as project:
                return (
                    "Label Studio answers"
                    if project
                    else f"by files, since {label_studio.URL_VARIABLE} is not set"
                )

        if not self.settings.has_own_model:
            return {"labeling": labeling}
        from talisman.fleet.own_predictions import check_command, check_predictions

        own = {"detector": partial(check_predictions, self), "training": partial(check_command, self)}
        return {**own, "labeling": labeling}
