"""Where things are in a workspace."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from talisman.support.errors import TalismanError
from talisman.support.files import is_url
from talisman.workspace.settings import FleetSettings, StudySettings, read_settings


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


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, folder: str | Path = ".") -> "Workspace":
        root = Path(folder).absolute()
        # `dvc destroy` takes dvc.yaml away, and the next run puts it back.
        marks = ("dvc.yaml", ".talisman", "ledger")
        if not ((root / "params.yaml").is_file() and any((root / mark).exists() for mark in marks)):
            raise TalismanError(f"{root} is not a workspace. Go to one, or make one with `talisman init`.")
        return cls(root)

    @classmethod
    def planned(cls, folder: Path, settings: StudySettings | FleetSettings) -> "Workspace":
        """One whose settings are not written yet."""
        workspace = cls(folder.absolute())
        vars(workspace)["settings"] = settings
        return workspace

    @classmethod
    def fleet_at(cls, folder: str | Path = ".") -> "Workspace":
        workspace = cls.at(folder)
        _ = workspace.fleet  # refuses a study
        return workspace

    @cached_property
    def settings(self) -> StudySettings | FleetSettings:
        return read_settings(self.root / "params.yaml")

    @property
    def is_fleet(self) -> bool:
        return isinstance(self.settings, FleetSettings)

    @property
    def study(self) -> StudySettings:
        if not isinstance(self.settings, StudySettings):
            raise TalismanError(
                f"{self.root} is a fleet workspace, and this needs a study (`init --dataset`)."
            )
        return self.settings

    @property
    def fleet(self) -> FleetSettings:
        if not isinstance(self.settings, FleetSettings):
            raise TalismanError(f"{self.root} is a study, and this needs a fleet workspace (`init --inbox`).")
        return self.settings

    def resolve(self, location: str) -> str:
        """A setting's path, which is relative to the workspace, or its URL."""
        return location if is_url(location) else str(self.root / Path(location).expanduser())

    @property
    def datasets(self) -> dict[str, Path | None]:
        """The label files or folders that the settings name."""
        names = ("query", "labeled", "holdout", "misses") if self.is_fleet else ("dataset",)
        given = {name: getattr(self.settings, name) for name in names}
        return {name: Path(self.resolve(path)) if path else None for name, path in given.items()}

    def given_paths(self) -> dict[str, str]:
        """Every setting that names a file or folder, with its path or URL."""
        settings = self.settings
        given = {
            **self.datasets,
            "detector.config": settings.detector.config,
            "detector.checkpoint": settings.detector.checkpoint,
            "embed.model": settings.embed.model,
            "store.location": settings.store.location,
        }
        if isinstance(settings, FleetSettings):
            given |= {"inbox.location": settings.inbox.location, "inbox.sidecar": settings.inbox.sidecar}
        return {name: self.resolve(str(path)) for name, path in given.items() if path}

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def fingerprints(self) -> Path:
        return self.data / "fingerprints"

    @property
    def snapshot(self) -> Path:
        """A fleet's inbox and ledger as the stages see them."""
        return self.data / "snapshot"

    @property
    def ledger(self) -> Path:
        """A fleet's record of picks, labels and models: the one thing that cannot be made again."""
        return self.root / "ledger"

    @property
    def cache(self) -> Path:
        """Everything in here can be computed again."""
        return self.root / ".talisman"

    @property
    def store_root(self) -> str:
        return self.resolve(self.settings.store.location or ".talisman/store")

    def seed_data(self, seed: int) -> Path:
        return self.data / f"s{seed}"

    def run(self, step: Step) -> Path:
        """Where a step's stages write. A fleet has no history here: that is in its ledger."""
        if self.is_fleet:
            return self.root / "runs"
        return self.root / "runs" / f"s{step.seed}" / (step.strategy or "") / f"r{step.round}"

    def steps(self, round_number: int) -> list[Step]:
        strategies = self.study.strategies if round_number else [None]
        return [Step(seed, strategy, round_number) for seed in self.study.seeds for strategy in strategies]
