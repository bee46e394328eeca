"""Where things are in a fleet."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from talisman.annotations.queries import saved_part
from talisman.detection.files import DetectorFiles
from talisman.detection.predictions.table import Predictions
from talisman.fleet.settings import FleetSettings
from talisman.support.files import digest_file, read_json
from talisman.support.parquet import read_notes
from talisman.workspace.layout import Step, Workspace


class FleetLayout(Workspace[FleetSettings]):
    templates = "talisman.fleet"
    dataset_settings = ("query", "labeled", "holdout", "misses")
    reports_only_on_stages = False  # on the ledger too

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

    @property
    def predictions_file(self) -> Path:
        """`predictions`, as the last snapshot read them."""
        return self.snapshot / "predictions.parquet"

    @property
    def labeled_predictions_file(self) -> Path:
        """Those of them that are for the holdout and `misses`."""
        return self.snapshot / "labeled-predictions.parquet"

    def model_classes(self) -> list[str]:
        if self.settings.predictions.location and self.labeled_predictions_file.exists():
            return read_notes(self.labeled_predictions_file)["classes"]
        return super().model_classes()

    @property
    def given_model(self) -> Path | None:
        """The one that was brought. As a file, a model is a checkpoint, or a table of its predictions."""
        return self.labeled_predictions_file if self.settings.predictions.location else self.given_checkpoint

    @property
    def new_model(self) -> Path:
        """What a round scores and keeps. A team that retrains by itself just replaces its `predictions`."""
        if self.settings.own_training.command:
            return self.run(Step()) / "model/predictions.parquet"
        return (
            self.labeled_predictions_file
            if self.settings.has_own_model
            else self.run(Step()) / "model/model.pth"
        )

    def model_file(self, trained: str | None) -> Path | None:
        """The one that the ledger says was `trained`, unless it is of another kind; or else the given one."""
        is_usable = trained and Path(trained).suffix == self.new_model.suffix
        return self.root / str(trained) if is_usable else self.given_model

    def latest_model_file(self) -> Path | None:
        """As of the last snapshot."""
        return self.model_file(read_json(self.snapshot / "model.json")["trained"])

    def model_in_use(self, file: Path | None) -> Predictions | DetectorFiles | None:
        """Of `model_file`. The given predictions serve for images that came after the last training."""
        if not (file and self.settings.has_own_model):
            return self.detector(file) if file else None
        given = Predictions.load(self.predictions_file)
        return given.updated(Predictions.load(file)) if self.settings.own_training.command else given

    def predict(self, model: Path | Predictions | DetectorFiles, images: pa.Table) -> Predictions:
        """What that model, or the one in that file, finds in the images."""
        if isinstance(model, Path):
            model = Predictions.load(model) if model.suffix == ".parquet" else self.detector(model)
        if isinstance(model, Predictions):
            return model.only(images["image_id"].to_pylist())
        return model.predict(images, self.settings.device, self.settings.precision)

    def stamp_extras(self) -> dict[str, Any]:
        """The query's words, which a released `dvc.yaml` does not list; and the team's own training."""
        saved = saved_part(query) if (query := self.datasets["query"]) else {}
        words = [*self.settings.text, *[saved] * bool(saved)]
        extras: dict[str, Any] = {"query": words, "select": words} if words else {}
        return {**extras, "train": self._own_training_stamp()} if self.settings.has_own_model else extras

    def _own_training_stamp(self) -> list[Any]:
        """The team's command, and the scripts that it names."""
        own = self.settings.own_training
        words = re.findall(r"[\w./-]{1,200}\.(?:py|sh|ya?ml|toml)\b", own.command or "")
        scripts = {word: digest_file(file) for word in words if (file := self.root / word).is_file()}
        return [own.model_dump(), scripts]

    def other_paths(self) -> dict[str, str]:
        return {f"predictions.{name}": path for name, path in self.settings.predictions.paths().items()}
