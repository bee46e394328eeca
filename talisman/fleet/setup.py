"""Starting a fleet: checking what was asked for against the data, before anything is written."""

from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from talisman.annotations.queries import read_query, saved_part
from talisman.annotations.reading import read_dataset
from talisman.data.tables import Dataset
from talisman.data.targets import Target, assume_slices
from talisman.detection.files import DetectorFiles
from talisman.detection.predictions.source import PredictionFiles
from talisman.embedding.spec import ENCODERS
from talisman.fleet.own_predictions import read_for_inbox
from talisman.fleet.settings import FleetSettings
from talisman.fleet.workspace import Fleet
from talisman.media.inbox import MEDIA_SUFFIXES
from talisman.media.scan import list_location
from talisman.media.sidecar import read_sidecar
from talisman.search.config import words_by_default
from talisman.search.query import with_words
from talisman.support.errors import TalismanError
from talisman.support.progress import say
from talisman.workspace.create import create_workspace, editing, template_of
from talisman.workspace.settings import Detector
from talisman.workspace.setup import REPEAT_NEW, default_config, scan_cache, setting_path, with_shared


class FleetQuery(NamedTuple):
    """What to look for, beside the `query` file. With `words` None, they are on unless they are off everywhere."""

    targets: Sequence[str] = ()
    texts: Sequence[str] = ()
    words: bool | None = None


def start_fleet(
    folder: Path,
    inbox: str,
    asked: FleetQuery,
    files: Mapping[str, Path | None],
    settings: Mapping[str, Any] | None = None,
    predictions: PredictionFiles | None = None,
    **shared: Any,
) -> Fleet:
    """`files` has the `query`, `labeled`, `holdout`, `misses` and `sidecar` paths. `settings` are any others."""
    if asked.texts and asked.words is False:
        raise TalismanError("--text needs words. Leave out --no-words.")
    saved = saved_part(query) if (query := files.get("query")) else {}
    has_texts = bool(asked.texts or saved.get("texts"))
    if detector := DetectorFiles.given(shared["config"], shared["checkpoint"]):
        detector.digest()
    paths = {name: setting_path(path, folder) for name, path in files.items() if path}
    values = {
        "inbox": {"location": setting_path(inbox, folder), "sidecar": paths.pop("sidecar", None)},
        "targets": [str(Target.parse(target)) for target in asked.targets],
        "text": list(dict.fromkeys(" ".join(text.split()) for text in asked.texts)),
        **paths,
        "predictions": predictions and predictions.with_paths(lambda path: setting_path(path, folder)),
        "detector": {},
        # Stock configs are tuned for training from scratch on eight GPUs.
        "retrain": {"lr_scale": 0.05} if Path(shared["config"] or "").suffix else {"repeat_new": REPEAT_NEW},
        "embed": {},
        "select": {"words": has_texts or words_by_default() if asked.words is None else asked.words},
        "nightly": {"max_pending": 10 * (shared["budget"] or 100)},
        **(settings or {}),
    }
    checked = FleetSettings.checked(with_shared(values, folder, **shared))
    if ENCODERS[checked.embed.embedder].reads_detector and not detector:
        raise TalismanError("--embedder detector needs a model. Give --config and --checkpoint.")
    if not list_location(inbox, MEDIA_SUFFIXES).files:
        say(f"{inbox} has no image or clip yet. If it should have, check `inbox.location`.")
    if sidecar := files.get("sidecar"):
        read_sidecar(sidecar, [], inbox)
    with scan_cache(folder) as cache:
        given = _check_targets(asked, files, cache)
        if not shared["config"]:
            checked = checked.model_copy(update={"detector": Detector(config=default_config(given))})
        fleet = Fleet(folder.absolute(), checked)
        if predictions:
            read_for_inbox(fleet)
        create_workspace(fleet)
    with editing(fleet.root / "prefect.yaml", template_of(fleet, "work_pool.yaml")) as document:
        document["pull"][0]["prefect.deployments.steps.set_working_directory"]["directory"] = str(fleet.root)
    return fleet


def _check_targets(asked: FleetQuery, files: Mapping[str, Path | None], cache: Path) -> Dataset:
    """Every file must be readable. A target needs examples in one of them, or else words. Returns all their labels."""
    targets = [Target.parse(target) for target in asked.targets]
    examples, saved_texts = Dataset.empty(), dict[str, list[str]]()
    if query := files.get("query"):
        reading, _, saved_texts = read_query(query, cache)
        examples = assume_slices(reading.dataset, targets)
    others = (files.get(name) for name in ("labeled", "holdout", "misses"))
    given = reduce(Dataset.updated, (read_dataset(path, cache).dataset for path in others if path), examples)
    described = with_words(targets, asked.texts, saved_texts)[1]
    for target in (each for each in targets if str(each) not in described):
        target.check(given)
    return given
