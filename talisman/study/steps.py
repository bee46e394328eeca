"""What a study's steps select from, train on and are scored on. Selection never opens the truth table."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import Dataset, attribute_names, rows_except
from talisman.data.targets import Target
from talisman.evaluation.average_precision import score_detections
from talisman.evaluation.mining_yield import mining_yield
from talisman.search.query import Query
from talisman.study.layout import StudyLayout
from talisman.support.errors import TalismanError, unknown
from talisman.support.files import read_json, write_json
from talisman.support.parquet import FORMAT_VERSION, read_table, write_table
from talisman.support.progress import say
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Problem, Step, TrainingSet


def problem(workspace: StudyLayout, step: Step) -> Problem:
    catalog, folder, settings = Catalog(workspace), workspace.seed_data(step.seed), workspace.settings
    targets = [Target.parse(target) for target in settings.targets]
    labeled, pool = (
        catalog.read(workspace.run(step.previous) / "labeled"),
        catalog.read_images(folder / "pool.parquet"),
    )
    query = Query(
        targets,
        catalog.read(folder / "query"),
        labeled,
        held_out=catalog.read_images(folder / "test/images.parquet"),
        model=workspace.detector(workspace.run(step.previous) / "model.pth"),
        served=[
            str(target) for target in targets[: (step.round - 1) * settings.select.budget % len(targets)]
        ],
    )
    return Problem(
        _with_capped_attributes(workspace, rows_except(pool, labeled.image_ids), targets),
        query.with_hits(labeled.only(pool["image_id"])) if settings.select.grow_query else query,
        str(step.strategy),
        *(workspace.run(each) / "model.pth" for each in (Step(step.seed), step.previous)),
    )


def _with_capped_attributes(workspace: StudyLayout, pool: pa.Table, targets: list[Target]) -> pa.Table:
    """A study's pool shows no attributes but those that `select.caps` names."""
    capped = set(workspace.settings.select.caps) - {"video"}
    if not capped:
        return pool
    for name in capped.intersection(name for target in targets for name, _ in target.conditions):
        raise TalismanError(
            f"`select.caps` names {name}, which defines a target's slice and is hidden from selection. Remove it."
        )
    images = read_table(workspace.data / "dataset/images.parquet", ["image_id", "attributes"])
    for name in capped - attribute_names(images):
        raise unknown("attribute in `select.caps`", name, {"video", *attribute_names(images)})
    attributes = images["attributes"].take(pc.index_in(pool["image_id"], images["image_id"])).to_pylist()
    shown = [[pair for pair in pairs if pair[0] in capped] for pairs in attributes]
    return pool.drop_columns("attributes").append_column(
        "attributes", pa.array(shown, pool["attributes"].type)
    )


def training_set(workspace: StudyLayout, step: Step) -> TrainingSet:
    folder, classes = workspace.run(step), read_json(workspace.data / "classes.json")
    continues = workspace.settings.retrain.start == "previous" and step.round > 0
    start_from = workspace.run(step.previous) / "model.pth" if continues else workspace.given_checkpoint
    earlier = step.previous if continues else Step(step.seed)
    labeled, known = (Catalog(workspace).read(workspace.run(each) / "labeled") for each in (step, earlier))
    new_images = labeled.without(known.image_ids).image_ids
    return TrainingSet(labeled, classes, start_from, continues, folder / "model.pth", new_images)


def evaluate(workspace: StudyLayout, step: Step) -> None:
    catalog, folder, settings = Catalog(workspace), workspace.run(step), workspace.settings
    test, labeled = catalog.read(workspace.seed_data(step.seed) / "test"), catalog.read(folder / "labeled")
    targets = [Target.parse(target) for target in settings.targets]
    detections = workspace.detect(folder / "model.pth", test.paths)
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


def evict_spent_detectors(workspace: StudyLayout, current: str) -> None:
    """Each retrained detector leaves vectors that one selection reads once.

    Those of round 1 stay, since every strategy shares them, and so do those whose selection is still to come.
    """
    needed = {current}
    for manifest in workspace.root.glob("runs/s*/*/r*/embeddings.json"):
        if manifest.parent.name == "r1" or not manifest.with_name("picks.parquet").exists():
            needed.add(read_json(manifest)["fingerprint"])
    for folder in Path(workspace.store_root).glob("detector-*"):
        if folder.name not in needed:
            shutil.rmtree(folder)
