"""What a workspace is: where things are in it, and what each kind has to say about its steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import pyarrow as pa

from talisman.data.tables import Dataset
from talisman.detection.files import DetectorFiles, find_config
from talisman.support.files import is_url
from talisman.support.progress import say
from talisman.workspace.settings import Settings

if TYPE_CHECKING:
    from talisman.annotations.reading import Reading
    from talisman.embedding.embeddings import Embeddings
    from talisman.search.query import Query

OwnSettings = TypeVar("OwnSettings", bound=Settings, covariant=True)


@dataclass(frozen=True)
class Step:
    """One round of one strategy in a study. Round 0 is shared, and has no strategy."""

    seed: int = 0
    strategy: str | None = None
    round: int = 0

    @property
    def previous(self) -> "Step":
        return Step(self.seed, self.strategy, self.round - 1) if self.round > 1 else Step(self.seed)

    def stage(self, name: str) -> str:
        """What DVC calls this step's stage. It names a matrix's rounds by their zero-based place."""
        if self.round:
            return f"{name}@{self.seed}-{self.strategy}-after{self.round - 1}"
        return f"{name}@{self.seed}" if name == "split" else f"{name}-seed@{self.seed}"


class Problem(NamedTuple):
    """What one selection is asked. There is no place in it for the pool's labels."""

    pool: pa.Table
    query: "Query"
    strategy: str
    first_model: Path | None
    latest_model: Path | None


class TrainingSet(NamedTuple):
    """What one step trains on, from which weights, and into which file."""

    dataset: Dataset
    classes: list[str]
    start_from: Path | None
    is_retraining: bool  # which schedule applies: `retrain`, or else `train`
    output: Path
    new_images: Sequence[str]  # the ids of the picks that `retrain.repeat_new` applies to


class Observer:
    """Shows a run in the terminal. A flow's observer shows it in Prefect too."""

    def stage(self, name: str, lines: Iterable[str]) -> None:
        """`lines` come as the stage prints them, and end in its error if it fails."""
        for line in lines:
            say(line)

    def summary(self, key: str, markdown: str) -> None:
        """Of a round, a batch or a model."""


@dataclass(frozen=True)
class Workspace(ABC, Generic[OwnSettings]):
    """A folder with a `params.yaml` and a `dvc.yaml`. `talisman.kinds` opens one."""

    root: Path
    settings: OwnSettings

    templates: ClassVar[str]  # the package that holds them
    dataset_settings: ClassVar[tuple[str, ...]]  # those that name label files
    reports_only_on_stages: ClassVar[bool] = True  # so that DVC's lock file sums up all that a report shows

    @abstractmethod
    def run(self, step: Step) -> Path:
        """The folder that the step's stages write to."""

    @abstractmethod
    def problem(self, step: Step) -> Problem: ...

    @abstractmethod
    def training_set(self, step: Step) -> TrainingSet | None:
        """None if there is nothing to train on."""

    @abstractmethod
    def train(self, step: Step) -> None:
        """Write the step's model, if there is anything to train on."""

    @abstractmethod
    def evaluate(self, step: Step) -> None:
        """Score the step's model on its test set, and write `metrics.json`."""

    @abstractmethod
    def evict(self, stores: Sequence["Embeddings"], problem: Problem, new_shards: set[Path]) -> None:
        """Drop from the workspace's own store what is of no more use."""

    @abstractmethod
    def run_rounds(self, observer: Observer, last: int | None = None) -> None:
        """A study's rounds up to `last`, by default all that it lists; or one round of a fleet."""

    @abstractmethod
    def status(self) -> dict[str, Any]:
        """Images by state, and each batch's hit rate."""

    @abstractmethod
    def why(self, image: str) -> list[str]:
        """When and why the image was picked, and what became of it; or why it was not."""

    @abstractmethod
    def report(self) -> Path:
        """Write `report.html`, one offline page."""

    def next_round(self) -> int | None:
        """The `last` with which `run_rounds` does one more."""
        return None

    def all_steps(self) -> list[Step]:
        """Each selection that the settings call for."""
        return [Step()]

    def checks(self) -> dict[str, Callable[[], str]]:
        """What `talisman doctor` checks in this kind alone, or otherwise than in the others."""
        return {}

    def stamp_extras(self) -> dict[str, Any]:
        """By stage: whatever else decides its result, and is no param or dep in `dvc.yaml`."""
        return {}

    def other_paths(self) -> dict[str, str]:
        """The settings of this kind alone that name a file or folder, less `dataset_settings`."""
        return {}

    def pool_files(self, labels: Dataset) -> tuple[int, str]:
        """How many files there are to pick from, and what more there is to say of them."""
        return len(labels), ""

    def resolve(self, location: str) -> str:
        """A setting's path, which is relative to the workspace, or its URL."""
        return location if is_url(location) else str(self.root / Path(location).expanduser())

    def path(self, location: str | None) -> Path | None:
        return Path(self.resolve(location)) if location else None

    @property
    def datasets(self) -> dict[str, Path | None]:
        """The label files or folders that the settings name."""
        return {name: self.path(getattr(self.settings, name)) for name in self.dataset_settings}

    def read(self, setting: str, path: Path) -> "Reading":
        """One of `datasets`. A query may be a folder of crops, or words alone."""
        from talisman.annotations import manifest, queries, reading

        cache = self.cache / manifest.SCAN_CACHE
        return queries.read_query(path, cache)[0] if setting == "query" else reading.read_dataset(path, cache)

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def fingerprints(self) -> Path:
        return self.data / "fingerprints"

    @property
    def cache(self) -> Path:
        """Everything in here can be computed again."""
        return self.root / ".talisman"

    @property
    def feature_cache(self) -> Path:
        """What a detector's frozen backbone made of each image, for every epoch, round and strategy."""
        return self.cache / "features"

    @property
    def store_root(self) -> str:
        return self.resolve(self.settings.store.location or ".talisman/store")

    def model(self, name: str) -> str:
        """A pretrained model's setting, as a name on the hub or an absolute folder."""
        return self.resolve(name) if Path(self.resolve(name)).is_dir() else name

    @property
    def detector_config(self) -> Path:
        name = self.settings.detector.config
        return find_config(self.resolve(name) if Path(name).suffix else name)

    @property
    def given_checkpoint(self) -> Path | None:
        return self.path(self.settings.detector.checkpoint)

    def detector(self, checkpoint: Path) -> DetectorFiles:
        return DetectorFiles(
            self.detector_config, checkpoint, self.settings.detector.backend, self.feature_cache
        )

    def model_classes(self) -> list[str]:
        """Those of the model that was brought, in its order."""
        return self.detector(self.given_checkpoint).classes() if self.given_checkpoint else []

    def detect(self, checkpoint: Path, paths: Mapping[str, str]) -> pa.Table:
        """That model's DETECTIONS in the images, whose `paths` are by id."""
        return self.detector(checkpoint).detect(paths, self.settings.device, self.settings.precision)
