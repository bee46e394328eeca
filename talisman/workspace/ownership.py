"""DVC deletes a stage's outs before it runs. This makes sure that nothing of a user's is among them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from talisman.support.errors import TalismanError
from talisman.support.own_files import is_own
from talisman.support.yaml_text import parse_yaml
from talisman.workspace.layout import Workspace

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
    given = {
        name: Path(workspace.resolve(path)).resolve()
        for name, path in _given_paths(workspace).items()
        if path
    }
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


def _given_paths(workspace: Workspace) -> dict[str, str | None]:
    """Every setting that may name a file or folder."""
    values = workspace.settings.model_dump()
    names = "detector.config detector.checkpoint embed.model store.location inbox.location inbox.sidecar"
    nested = {name: values.get(name.split(".")[0], {}).get(name.split(".")[1]) for name in names.split()}
    return nested | workspace.other_paths() | {name: values[name] for name in workspace.dataset_settings}


def _mark_of(workspace: Workspace, stage: str) -> Path:
    return workspace.cache / "started" / stage


def _outs(workspace: Workspace, pipeline: str) -> Iterator[tuple[str, str]]:
    """Each of Talisman's stages with each of its outs. Stages that a user added are the user's affair."""
    items = [
        {"seed": step.seed, "strategy": step.strategy, "after.n": step.round}
        for step in workspace.all_steps()
    ]
    for stage in parse_yaml(pipeline, "safe")["stages"].values():
        if command := _COMMAND.match(str(stage.get("cmd"))):
            for entry in (each for kind in ("outs", "metrics", "plots") for each in stage.get(kind, [])):
                pattern = entry if isinstance(entry, str) else next(iter(entry))
                yield from ((command[1], out) for out in sorted({_filled(pattern, item) for item in items}))


def _filled(pattern: str, item: dict[str, Any]) -> str:
    return re.sub(r"\$\{item\.(.+?)\}", lambda name: str(item.get(name[1])), pattern)
