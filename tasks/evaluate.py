"""Score the round's model: a study's on its test set, a fleet's beside the model in use."""

from pathlib import Path

import pyarrow as pa

from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles
from talisman.evaluation.average_precision import DETECTIONS, score_detections
from talisman.evaluation.comparison import compare_models
from talisman.evaluation.detections import detect
from talisman.evaluation.mining_yield import mining_yield
from talisman.support.files import digest_file, read_json, write_json
from talisman.support.parquet import FORMAT_VERSION, write_table
from talisman.support.progress import say
from talisman.workspace.catalog import Catalog
from talisman.workspace.fleet_data import fleet_labels
from talisman.workspace.layout import Step, Workspace
from talisman.workspace.models import detector_config, given_checkpoint, latest_checkpoint


def run(workspace: Workspace, step: Step) -> None:
    (_evaluate_fleet if workspace.is_fleet else _evaluate_study)(workspace, step)


def _detect(workspace: Workspace, checkpoint: Path, test: Dataset) -> pa.Table:
    settings = workspace.settings
    return detect(
        DetectorFiles(detector_config(workspace), checkpoint), test.paths, settings.device, settings.precision
    )


def _evaluate_study(workspace: Workspace, step: Step) -> None:
    catalog, folder, settings = Catalog(workspace), workspace.run(step), workspace.settings
    test, labeled = catalog.read(workspace.seed_data(step.seed) / "test"), catalog.read(folder / "labeled")
    targets = [Target.parse(target) for target in settings.targets]
    detections = _detect(workspace, folder / "model.pth", test)
    scores = score_detections(test, detections, targets, settings.evaluate.interpolation)
    picked = (
        read_json(folder / "yield.json")
        if step.round
        else mining_yield(Dataset.empty(), Dataset.empty(), targets)
    )
    metrics = {
        "format": FORMAT_VERSION,
        **picked,
        "images_labeled": len(labeled),
        "boxes_labeled": labeled.boxes.num_rows,
        **scores,
        "targets": {name: {**entry, **picked["targets"][name]} for name, entry in scores["targets"].items()},
    }
    write_table(folder / "detections.parquet", detections)
    write_json(folder / "metrics.json", metrics)
    write_json(
        folder / "class_ap.json",
        [{"class": name, "ap": each["ap"]} for name, each in scores["classes"].items()],
    )
    say(
        ", ".join(
            f"{name} {'none' if scores[name] is None else round(scores[name], 3)}"
            for name in ("map", "target_ap")
        )
    )


def _evaluate_fleet(workspace: Workspace, step: Step) -> None:
    folder, in_use = workspace.run(step), latest_checkpoint(workspace)
    holdout = fleet_labels(workspace, Dataset.empty())[1].without(
        Catalog(workspace).read(workspace.data / "examples").image_ids
    )
    comparison = {}
    if len(holdout) and (folder / "model/model.pth").exists():
        targets = [
            Target.parse(target)
            for target in dict.fromkeys(
                [*read_json(workspace.data / "targets.json"), *workspace.settings.targets]
            )
        ]
        if in_use and (not in_use.exists() or in_use.stem == digest_file(folder / "model/model.pth")):
            in_use = given_checkpoint(workspace)  # it is no use to compare a model with itself
        before = _detect(workspace, in_use, holdout) if in_use else DETECTIONS.empty_table()
        after = _detect(workspace, folder / "model/model.pth", holdout)
        comparison = compare_models(
            holdout, before, after, targets, workspace.settings.evaluate.interpolation
        )
    write_json(folder / "metrics.json", {"format": FORMAT_VERSION, **comparison})
