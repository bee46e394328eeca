"""Hash what DVC cannot watch cheaply: the datasets' files, the models, and each stage's installed code."""

import ast
import importlib.util
from functools import cache
from pathlib import Path

from talisman.annotations.manifest import MANIFEST, dataset_files
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles, config_digest
from talisman.selection.strategies import strategy_named
from talisman.support.files import digest_file, digest_values, write_text
from talisman.support.parquet import write_table
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step, Workspace
from talisman.workspace.models import backbone_name, detector_config, given_checkpoint
from talisman.workspace.ownership import refuse_foreign_files

_STUDY_STAGES = ("ingest", "split", "train", "embed", "select", "label", "evaluate")
_FLEET_STAGES = ("ingest", "query", "train", "embed", "select", "evaluate")


def run(workspace: Workspace, _step: Step) -> None:
    settings, folder = workspace.settings, workspace.fingerprints
    refuse_foreign_files(workspace)  # every other stage depends on this one
    for target in settings.targets:
        Target.parse(target)
    for strategy in [workspace.fleet.strategy] if workspace.is_fleet else workspace.study.strategies:
        strategy_named(strategy)

    for stage in _FLEET_STAGES if workspace.is_fleet else _STUDY_STAGES:
        write_text(folder / stage, code_digest(f"talisman.tasks.{stage}"))
    config, checkpoint = detector_config(workspace), given_checkpoint(workspace)
    write_text(
        folder / "detector",
        DetectorFiles(config, checkpoint).digest() if checkpoint else config_digest(config),
    )
    # A model on the hub is known by its name, which is a param. A local folder can change under its name.
    local_files = sorted(Path(backbone_name(workspace)).glob("*.safetensors"))
    write_text(folder / "backbone", digest_values([digest_file(file) for file in local_files]))

    for name, path in workspace.datasets.items():
        files = dataset_files(path, workspace.cache) if path else MANIFEST.empty_table()
        write_table(folder / f"{name}.parquet", files.drop_columns("path"))
        Catalog(workspace).remember(name, files["digest"], files["path"])
    if not workspace.is_fleet and set(settings.select.caps) - {"video"}:  # it then reads those attributes
        write_text(
            folder / "select",
            digest_values([digest_file(folder / each) for each in ("select", "dataset.parquet")]),
        )


def code_digest(module: str) -> str:
    """Covers the module and everything of Talisman's that it imports, at any depth."""
    digests: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and (source := _source_of(name)):
            digests[name] = digest_file(source)
            waiting += [name.rpartition(".")[0], *_imports_of(source)]
    return digest_values(digests)


@cache
def _source_of(module: str) -> Path | None:
    """Found without importing it, which could load torch."""
    package, _, inside = module.partition(".")
    if package != "talisman" or not inside:
        return None
    root = "talisman.tasks" if inside.startswith("tasks.") else "talisman"
    spec = importlib.util.find_spec(root)
    assert spec and spec.origin
    stem = Path(spec.origin).parent.joinpath(*module.removeprefix(f"{root}.").split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


@cache
def _imports_of(source: Path) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return names
