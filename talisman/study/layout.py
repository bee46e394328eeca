"""Where things are in a study."""

from pathlib import Path

from talisman.study.settings import StudySettings
from talisman.workspace.layout import Step, Workspace


class StudyLayout(Workspace[StudySettings]):
    templates = "talisman.study"
    dataset_settings = ("dataset",)

    def seed_data(self, seed: int) -> Path:
        return self.data / f"s{seed}"

    def run(self, step: Step) -> Path:
        return self.root / "runs" / f"s{step.seed}" / (step.strategy or "") / f"r{step.round}"

    def steps(self, round_number: int) -> list[Step]:
        strategies = self.settings.strategies if round_number else [None]
        return [Step(seed, strategy, round_number) for seed in self.settings.seeds for strategy in strategies]

    def all_steps(self) -> list[Step]:
        return [step for listed in self.settings.rounds for step in self.steps(listed.n)]
