"""DVC deletes a stage's outs before it runs. This makes sure that nothing of a user's is among them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from talisman.support.errors import TalismanError
from talisman.support.own_files import is_own
from talisman.support.yaml_text import parse_yaml
from talisman.workspace.layout import Workspace
from talisman.workspace.settings import StudySettings

_COMMAND = re.compile(r"\$\{stage\} (\w+)")
# What stages write into the folders that are outs, and what file managers leave there.
_WRITTEN_IN_FOLDERS = re.compile(
    r"(images|boxes|pool|pending|rejected|query|labeled|holdout|misses|dataset)\.parquet|model\.(pth|py)|"
    r"(model|served)\.json|ingest|split|query|train|embed|select|label|evaluate|detector|backbone|"
    r"\.\w+\.partial|\.DS_Store|Thumbs\.db"
)


def refuse_foreign_files(workspace: Workspace, pipeline: str | None = None) -> None:
    """Raise if a setting points into an out, or if an out holds a file that no stage wrote.

    `pipeline` is the text of a `dvc.yaml` that the workspace does not have yet.
    """
    root, recorded = workspace.root, set()
    with suppress(FileNotFoundError):
        recorded = set(re.findall(r"- path: (\S+)", (root / "dvc.lock").read_text("utf-8")))
    given = {name: Path(os.path.realpath(path)) for name, path in workspace.given_paths().items()}
    for stage, out in _outs(workspace, pipeline or (root / "dvc.yaml").read_text("utf-8-sig")):
        place = root / out
        for name, path in given.items():
            if path.is_relative_to(place.parent.resolve() / place.name):
                raise TalismanError(
                    f"`{name}` is {path}, but each run of the pipeline replaces {place}. "
                    "Move those files elsewhere, and point the setting there."
                )
        has_run = out in recorded or _mark_of(workspace, stage).exists()
        for file in place.rglob("*") if place.is_dir() else filter(Path.exists, [place]):
            is_expected = has_run and (file == place or _WRITTEN_IN_FOLDERS.fullmatch(file.name))
            if not (file.is_dir() or is_expected or is_own(file)):
                raise TalismanError(
                    f"The pipeline would replace {place}, and Talisman did not write {file}. "
                    "Move that elsewhere, or make the workspace in another folder."
                )


def note_started(workspace: Workspace, stage: str) -> None:
    """From now on the stage's outs are its own, even if it is killed before DVC records them."""
    (mark := _mark_of(workspace, stage)).parent.mkdir(parents=True, exist_ok=True)
    mark.touch()


def stage_names(pipeline: str) -> set[str]:
    """Talisman's stages in the text of a `dvc.yaml`."""
    return set(_COMMAND.findall(pipeline))


def _mark_of(workspace: Workspace, stage: str) -> Path:
    return workspace.cache / "started" / stage


def _outs(workspace: Workspace, pipeline: str) -> Iterator[tuple[str, str]]:
    """Each of Talisman's stages with each of its outs. Stages that a user added are the user's affair."""
    settings = workspace.settings
    items: list[dict[str, Any]] = [{}]
    if isinstance(settings, StudySettings):
        items = [
            {"seed": seed, "strategy": strategy, "after.n": listed.n}
            for seed in settings.seeds
            for strategy in settings.strategies
            for listed in settings.rounds
        ]
    for stage in parse_yaml(pipeline, "safe")["stages"].values():
        if command := _COMMAND.match(str(stage.get("cmd"))):
            for entry in (each for kind in ("outs", "metrics", "plots") for each in stage.get(kind, [])):
                pattern = entry if isinstance(entry, str) else next(iter(entry))
                yield from ((command[1], out) for out in sorted({_filled(pattern, item) for item in items}))


def _filled(pattern: str, item: dict[str, Any]) -> str:
    return re.sub(r"\$\{item\.(.+?)\}", lambda name: str(item.get(name[1])), pattern)
