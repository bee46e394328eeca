"""Starting a study: checking what was asked for against the data, before anything is written."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from talisman.annotations.reading import read_dataset
from talisman.data.split import split_study
from talisman.data.targets import Target
from talisman.selection.strategies import STRATEGIES
from talisman.study.presets import preset_settings
from talisman.study.settings import Round, StudySettings
from talisman.study.workspace import Study
from talisman.support.errors import TalismanError
from talisman.workspace.create import create_workspace
from talisman.workspace.setup import scan_cache, setting_path, with_shared


def start_study(
    folder: Path,
    dataset_path: Path,
    targets: Sequence[str],
    preset: str = "cpu",
    rounds: int | None = None,
    strategies: list[str] | None = None,
    seeds: list[int] | None = None,
    **shared: Any,
) -> Study:
    if not targets:
        raise TalismanError(
            f"Give at least one --target. `talisman inspect {dataset_path}` shows what is rare."
        )
    parsed = [Target.parse(target) for target in targets]
    _ = [STRATEGIES[name] for name in strategies or []]
    with scan_cache(folder) as cache:
        dataset = read_dataset(dataset_path, cache).dataset
        values = preset_settings(preset, dataset, len(targets))
        values.update(
            dataset=setting_path(dataset_path, folder),
            targets=[str(target) for target in parsed],
            strategies=strategies or values["strategies"],
            seeds=seeds or [0],
            rounds=[Round.number(n).model_dump() for n in range(1, (rounds or values["rounds"]) + 1)],
        )
        settings = StudySettings.checked(with_shared(values, folder, **shared))
        for seed in settings.seeds:
            split_study(dataset, parsed, seed, **settings.split.model_dump())
        create_workspace(study := Study(folder.absolute(), settings))
    return study
