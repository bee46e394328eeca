"""Starting a study or a fleet: checking what was asked for against the data, before anything is written."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from talisman.annotations.manifest import SCAN_CACHE
from talisman.annotations.reading import read_dataset
from talisman.data.split import split_study
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles, find_config
from talisman.media.inbox import MEDIA_SUFFIXES
from talisman.media.scan import absolute, list_location
from talisman.media.sidecar import read_sidecar
from talisman.selection.strategies import strategy_named
from talisman.study.presets import preset_settings
from talisman.support.errors import TalismanError
from talisman.support.files import is_url
from talisman.support.progress import say
from talisman.workspace.create import create_workspace, refuse_existing
from talisman.workspace.layout import Workspace
from talisman.workspace.settings import Round, StudySettings, validate_settings


def start_study(
    folder: Path,
    dataset_path: Path,
    targets: Sequence[str],
    preset: str = "cpu",
    rounds: int | None = None,
    strategies: list[str] | None = None,
    seeds: list[int] | None = None,
    **shared: Any,
) -> Workspace:
    if not targets:
        raise TalismanError(
            f"Give at least one --target. `talisman inspect {dataset_path}` shows what is rare."
        )
    parsed = [Target.parse(target) for target in targets]
    for name in strategies or []:
        strategy_named(name)
    with _scan_cache(folder) as cache:
        dataset = read_dataset(dataset_path, cache).dataset
        values = preset_settings(preset, dataset, len(targets))
        values.update(
            dataset=_setting_path(dataset_path, folder),
            targets=[str(target) for target in parsed],
            strategies=strategies or values["strategies"],
            seeds=seeds or [0],
            rounds=[Round.number(n).model_dump() for n in range(1, (rounds or values["rounds"]) + 1)],
        )
        settings = validate_settings(_with_shared(values, folder, **shared), "The options")
        assert isinstance(settings, StudySettings)
        for seed in settings.seeds:
            split_study(dataset, parsed, seed, **settings.split.model_dump())
        return create_workspace(folder, settings)


def start_fleet(
    folder: Path, inbox: str, targets: Sequence[str], files: Mapping[str, Path | None], **shared: Any
) -> Workspace:
    """`files` has the `query`, `labeled`, `holdout`, `misses` and `sidecar` paths that were given."""
    if detector := DetectorFiles.given(shared["config"], shared["checkpoint"]):
        detector.digest()
    paths = {name: _setting_path(path, folder) for name, path in files.items() if path}
    values = {
        "inbox": {"location": _setting_path(inbox, folder), "sidecar": paths.pop("sidecar", None)},
        "targets": [str(Target.parse(target)) for target in targets],
        **paths,
        "detector": {"config": "faster_rcnn_r18_640"},
        # Stock configs are tuned for training from scratch on eight GPUs.
        "retrain": {"lr_scale": 0.05} if Path(shared["config"] or "").suffix else {},
        "embed": {},
        "select": {},
        "nightly": {"max_pending": 10 * (shared["budget"] or 100)},
    }
    settings = validate_settings(_with_shared(values, folder, **shared), "The options")
    if shared["embedder"] == "detector" and not detector:
        raise TalismanError("--embedder detector needs a model. Give --config and --checkpoint.")
    if not list_location(inbox, MEDIA_SUFFIXES).files:
        say(f"{inbox} has no image or clip yet. If it should have, check `inbox.location`.")
    if sidecar := files.get("sidecar"):
        read_sidecar(sidecar, [], inbox)
    with _scan_cache(folder) as cache:
        given = [
            read_dataset(path, cache).dataset for name, path in files.items() if path and name != "sidecar"
        ]
        for target in targets:
            Target.parse(target).check(reduce(Dataset.updated, given))
        return create_workspace(folder, settings)


def _with_shared(
    values: dict[str, Any],
    folder: Path,
    config: str | None = None,
    checkpoint: Path | None = None,
    budget: int | None = None,
    embedder: str | None = None,
) -> dict[str, Any]:
    if config:
        found = find_config(config)
        values["detector"]["config"] = _setting_path(found, folder) if Path(config).suffix else config
    if checkpoint:
        values["detector"]["checkpoint"] = _setting_path(checkpoint, folder)
    if budget:
        values["select"]["budget"] = budget
    if embedder and embedder != values["embed"].get("embedder"):
        values["embed"] = {"embedder": embedder}
    return values


def _setting_path(path: str | Path, folder: Path) -> str:
    """Relative if it is inside the workspace, so that the two can move together."""
    return str(path) if is_url(str(path)) else absolute(path).removeprefix(f"{absolute(folder)}/")


@contextmanager
def _scan_cache(folder: Path) -> Iterator[Path]:
    """Images are hashed once: the workspace, if it comes to be, inherits what the checks learned."""
    refuse_existing(folder)
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch) / SCAN_CACHE
        yield cache
        if cache.exists():
            shutil.move(cache, Workspace(folder).cache / SCAN_CACHE)
