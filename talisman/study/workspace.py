"""A study, as the stages and commands see a workspace."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from talisman.study import audit, rounds, steps
from talisman.study.layout import StudyLayout
from talisman.study.settings import StudySettings
from talisman.support.locks import locked
from talisman.workspace import training
from talisman.workspace.layout import Observer, Problem
from talisman.workspace.settings import read_values

if TYPE_CHECKING:
    from talisman.embedding.embeddings import Embeddings


class Study(StudyLayout):
    problem, training_set, train, evaluate = steps.problem, steps.training_set, training.train, steps.evaluate
    status, why, next_round = audit.status, audit.why, rounds.next_round

    def evict(self, stores: Sequence["Embeddings"], problem: Problem, new_shards: set[Path]) -> None:
        steps.evict_spent_detectors(self, stores[-1].spec.fingerprint)

    def run_rounds(self, observer: Observer, last: int | None = None) -> None:
        with locked(self.root, "run"):
            rounds.list_rounds(self._as_on_disk(), last or 1)  # the run that held the lock may have added one
            study = self._as_on_disk()
            rounds.run_through(study, len(study.settings.rounds) if last is None else last, observer)

    def report(self) -> Path:
        from talisman.reporting.pages import write_page
        from talisman.study.report import study_page

        return write_page(self.root / "report.html", "study.html", title="Talisman study", **study_page(self))

    def _as_on_disk(self) -> "Study":
        return Study(self.root, StudySettings.checked(read_values(file := self.root / "params.yaml"), file))
