"""What `embed` and `select` work from, in either kind of workspace. Neither ever opens the truth table."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import Dataset, attribute_names, rows_except
from talisman.data.targets import Target, assume_slices, hits
from talisman.detection.files import DetectorFiles
from talisman.embedding.embeddings import Vectors
from talisman.embedding.spec import EmbedderSpec
from talisman.search.query import Problem
from talisman.selection.strategies import strategy_named
from talisman.support.errors import TalismanError, unknown
from talisman.support.files import read_json
from talisman.support.parquet import read_table
from talisman.workspace.catalog import Catalog
from talisman.workspace.fleet_data import fleet_labels
from talisman.workspace.layout import Step, Workspace
from talisman.workspace.models import backbone_name, detector_config, given_checkpoint, latest_checkpoint


def selection_inputs(workspace: Workspace, step: Step) -> tuple[Problem, str, Vectors | None]:
    """The problem, the strategy's name, and the vectors that it reads."""
    if workspace.is_fleet:
        problem, strategy = _fleet_problem(workspace), workspace.fleet.strategy
        latest, first = latest_checkpoint(workspace), given_checkpoint(workspace)
    else:
        assert step.strategy
        problem, strategy = _study_problem(workspace, step), step.strategy
        latest, first = (workspace.run(each) / "model.pth" for each in (step.previous, Step(step.seed)))
    return problem, strategy, vectors_for(workspace, strategy, latest, first)


def vectors_for(
    workspace: Workspace, strategy: str, latest: Path | None, first: Path | None
) -> Vectors | None:
    """What the strategy reads, given the latest and the first checkpoint.

    dinov2 takes its regions from the first, so that retraining leaves its stored vectors valid.
    """
    settings, reads = workspace.settings, strategy_named(strategy).reads
    if reads == "nothing":
        return None
    embed = settings.embed
    name = "detector" if reads == "detector" else embed.embedder
    detector = None
    if name == "detector" or embed.regions == "detector":
        checkpoint = latest if name == "detector" else first
        if not checkpoint:
            raise TalismanError(
                f"With these `embed` settings, {strategy} needs a trained detector. Set `detector.config` and "
                "`detector.checkpoint`, or use an SMI strategy with the dinov2 embedder and grid regions."
            )
        detector = DetectorFiles(detector_config(workspace), checkpoint)
    spec = EmbedderSpec(
        name,
        detector,
        embed.regions_kept if name == embed.embedder else None,
        backbone_name(workspace),
        embed.image_size,
        settings.device,
        settings.precision,
    )
    return Vectors(spec, workspace.store_root, settings.store.ray_address)


def _study_problem(workspace: Workspace, step: Step) -> Problem:
    catalog, folder = Catalog(workspace), workspace.seed_data(step.seed)
    targets = [Target.parse(target) for target in workspace.settings.targets]
    labeled = catalog.read(workspace.run(step.previous) / "labeled")
    pool = catalog.read_images(folder / "pool.parquet")
    picked = labeled.only(pool["image_id"])
    problem = Problem(
        _with_capped_attributes(workspace, rows_except(pool, labeled.image_ids), targets),
        targets,
        catalog.read(folder / "query"),
        labeled,
        held_out=catalog.read_images(folder / "test/images.parquet"),
    )
    return _with_hits(workspace, problem, picked)


def _with_capped_attributes(workspace: Workspace, pool: pa.Table, targets: list[Target]) -> pa.Table:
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


def served_targets(workspace: Workspace, step: Step) -> list[str]:
    """The targets of earlier picks, oldest first. A study's took turns through every earlier round."""
    if workspace.is_fleet:
        return read_json(workspace.snapshot / "served.json")
    targets = [str(Target.parse(target)) for target in workspace.settings.targets]
    return targets[: (step.round - 1) * workspace.settings.select.budget % len(targets)]


def _fleet_problem(workspace: Workspace) -> Problem:
    catalog, snapshot = Catalog(workspace), workspace.snapshot
    targets = [Target.parse(target) for target in read_json(workspace.data / "targets.json")]
    returned = catalog.read(snapshot / "labels")
    labeled, holdout = fleet_labels(workspace, returned)
    query = catalog.read(workspace.data / "examples")
    problem = Problem(
        catalog.read_images(snapshot / "pool.parquet"),
        targets,
        query,
        labeled,
        catalog.read_images(snapshot / "rejected.parquet"),
        catalog.read_images(snapshot / "pending.parquet"),
        holdout.images,
    )
    return _with_hits(workspace, problem, assume_slices(returned.without(query.image_ids), targets))


def _with_hits(workspace: Workspace, problem: Problem, picked: Dataset) -> Problem:
    if not workspace.settings.select.grow_query:
        return problem
    found = hits(picked, problem.targets)
    return replace(problem, query=problem.query.updated(found), confirmed=found.image_ids)
