"""Where things are in a fleet."""

from pathlib import Path

from talisman.fleet.settings import FleetSettings
from talisman.support.files import read_json
from talisman.workspace.layout import Step, Workspace


class FleetLayout(Workspace[FleetSettings]):
    templates = "talisman.fleet"
    dataset_settings = ("query", "labeled", "holdout", "misses")

    @property
    def snapshot(self) -> Path:
        """The inbox and the ledger as the stages see them."""
        return self.data / "snapshot"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger"

    def run(self, step: Step) -> Path:
        return self.root / "runs"  # history is the ledger's

    def all_steps(self) -> list[Step]:
        return [Step(strategy=self.settings.strategy)]

    def checkpoint(self, trained: str | None) -> Path | None:
        """The model in use: the one that the ledger says was `trained`, or else the one that was given."""
        return self.root / trained if trained else self.given_checkpoint

    def latest_checkpoint(self) -> Path | None:
        """As of the last snapshot."""
        return self.checkpoint(read_json(self.snapshot / "model.json")["trained"])
