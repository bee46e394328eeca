"""Starting a fleet: checking what was asked for against the data, before anything is written."""

from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from talisman.annotations.reading import read_dataset
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles
from talisman.embedding.spec import ENCODERS
from talisman.fleet.settings import FleetSettings
from talisman.fleet.workspace import Fleet
from talisman.media.inbox import MEDIA_SUFFIXES
from talisman.media.scan import list_location
from talisman.media.sidecar import read_sidecar
from talisman.support.errors import TalismanError
from talisman.support.progress import say
from talisman.workspace.create import create_workspace, editing, template_of
from talisman.workspace.setup import scan_cache, setting_path, with_shared


def start_fleet(
    folder: Path, inbox: str, targets: Sequence[str], files: Mapping[str, Path | None], **shared: Any
) -> Fleet:
    """`files` has the `query`, `labeled`, `holdout`, `misses` and `sidecar` paths that were given."""
    if detector := DetectorFiles.given(shared["config"], shared["checkpoint"]):
        detector.digest()
    paths = {name: setting_path(path, folder) for name, path in files.items() if path}
    values = {
        "inbox": {"location": setting_path(inbox, folder), "sidecar": paths.pop("sidecar", None)},
        "targets": [str(Target.parse(target)) for target in targets],
        **paths,
        "detector": {"config": "faster_rcnn_r18_640"},
        # Stock configs are tuned for training from scratch on eight GPUs.
        "retrain": {"lr_scale": 0.05} if Path(shared["config"] or "").suffix else {},
        "embed": {},
        "select": {},
        "nightly": {"max_pending": 10 * (shared["budget"] or 100)},
    }
    settings = FleetSettings.checked(with_shared(values, folder, **shared))
    if ENCODERS[settings.embed.embedder].reads_detector and not detector:
        raise TalismanError("--embedder detector needs a model. Give --config and --checkpoint.")
    if not list_location(inbox, MEDIA_SUFFIXES).files:
        say(f"{inbox} has no image or clip yet. If it should have, check `inbox.location`.")
    if sidecar := files.get("sidecar"):
        read_sidecar(sidecar, [], inbox)
    with scan_cache(folder) as cache:
        given = [
            read_dataset(path, cache).dataset for name, path in files.items() if path and name != "sidecar"
        ]
        for target in targets:
            Target.parse(target).check(reduce(Dataset.updated, given))
        create_workspace(fleet := Fleet(folder.absolute(), settings))
    with editing(fleet.root / "prefect.yaml", template_of(fleet, "work_pool.yaml")) as document:
        document["pull"][0]["prefect.deployments.steps.set_working_directory"]["directory"] = str(fleet.root)
    return fleet
