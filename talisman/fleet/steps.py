"""What a fleet's steps select from, train on and are scored on."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from talisman.annotations.queries import saved_part
from talisman.data.tables import Dataset, among
from talisman.data.targets import Target, assume_slices, boxes_for_words
from talisman.detection.predictions.table import Predictions
from talisman.evaluation.comparison import compare_models
from talisman.fleet.layout import FleetLayout
from talisman.search.query import Query, with_words
from talisman.support.files import digest_file, read_json, write_json
from talisman.support.own_files import is_own
from talisman.support.parquet import FORMAT_VERSION
from talisman.support.progress import say
from talisman.workspace import training
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Problem, Step, TrainingSet

if TYPE_CHECKING:
    from talisman.embedding.embeddings import Embeddings

_UNUSED_SECONDS = 30 * 24 * 3600


def fleet_labels(workspace: FleetLayout, returned: Dataset) -> tuple[Dataset, Dataset]:
    """(Training set, holdout), given the labels that came back. They share no image and no video.

    Without a `holdout`, the test split of `labeled` is the holdout, if it has another split too.
    """
    catalog = Catalog(workspace)
    given, holdout = (catalog.read(workspace.data / name) for name in ("labeled", "holdout"))
    test_ids = given.images["image_id"].filter(pc.equal(given.images["split"], "test")).to_pylist()
    if not len(holdout) and len(test_ids) < len(given):
        holdout = given.only(test_ids)
    labeled = given.updated(returned)
    same_video = among(labeled.images["video"], holdout.images["video"].drop_null().to_pylist())
    return labeled.without(
        [*holdout.image_ids, *labeled.images["image_id"].filter(same_video).to_pylist()]
    ), holdout


def as_targets(workspace: FleetLayout, returned: Dataset, targets: Sequence[Target]) -> Dataset:
    """Labels that came back, such that `hits` finds the targets in them: for `status` and the query alike."""
    typed = {*workspace.settings.text, *chain(*_saved_words(workspace).values())}
    return assume_slices(
        boxes_for_words(returned, [each.label for each in targets if each.label in typed]), targets
    )


def _saved_words(workspace: FleetLayout) -> dict[str, list[str]]:
    return saved_part(file).get("texts", {}) if (file := workspace.datasets["query"]) else {}


def problem(workspace: FleetLayout, step: Step) -> Problem:
    catalog, snapshot, settings = Catalog(workspace), workspace.snapshot, workspace.settings
    targets = [Target.parse(target) for target in read_json(workspace.data / "targets.json")]
    returned, examples = catalog.read(snapshot / "labels"), catalog.read(workspace.data / "examples")
    labeled, holdout = fleet_labels(workspace, returned)
    pool, rejected, pending = (
        catalog.read_images(snapshot / f"{name}.parquet") for name in ("pool", "rejected", "pending")
    )
    in_use = workspace.latest_model_file()
    query = Query(
        targets,
        examples,
        labeled,
        rejected,
        pending,
        holdout.images,
        served=read_json(snapshot / "served.json"),
        texts=with_words(targets, settings.text, _saved_words(workspace))[1] if settings.select.words else {},
        accepted=catalog.read(snapshot / "accepted"),
        corrected=catalog.read(snapshot / "corrected").image_ids,
        model=workspace.model_in_use(in_use),
    )
    if settings.select.grow_query:
        query = query.with_hits(as_targets(workspace, returned.without(examples.image_ids), targets))
    return Problem(
        pool, query, settings.strategy, workspace.given_checkpoint, None if settings.has_own_model else in_use
    )


def training_set(workspace: FleetLayout, step: Step) -> TrainingSet | None:
    """Always from the model that was brought, so that the result depends on the labels alone."""
    folder, given = workspace.run(step) / "model", workspace.given_checkpoint
    returned = Catalog(workspace).read(workspace.snapshot / "labels")
    dataset, _ = fleet_labels(workspace, returned)
    folder.mkdir(parents=True, exist_ok=True)
    if workspace.settings.has_own_model and not workspace.settings.own_training.command:
        say("The model is known by its `predictions`. For a round to retrain it, set `own_training.command`")
        return None
    if not dataset.classes or (workspace.given_model and not len(returned)):
        say("No boxes have come back yet, so there is nothing to train on")
        return None
    start_from = given if workspace.settings.retrain.start == "previous" else None
    return TrainingSet(
        dataset, dataset.classes, start_from, bool(start_from), workspace.new_model, returned.image_ids
    )


def train(workspace: FleetLayout, step: Step) -> None:
    if not workspace.settings.own_training.command:
        training.train(workspace, step)
    elif chosen := training_set(workspace, step):
        from talisman.fleet.own_training import train_by_command

        train_by_command(workspace, chosen.dataset, fleet_labels(workspace, Dataset.empty())[1])


def evaluate(workspace: FleetLayout, step: Step) -> None:
    new, in_use = workspace.new_model, workspace.latest_model_file()
    holdout = fleet_labels(workspace, Dataset.empty())[1].without(
        Catalog(workspace).read(workspace.data / "examples").image_ids
    )
    comparison = {}
    if len(holdout) and new.exists():
        targets = [
            Target.parse(target)
            for target in dict.fromkeys(
                [*read_json(workspace.data / "targets.json"), *workspace.settings.targets]
            )
        ]
        if in_use and (not in_use.exists() or in_use.stem == digest_file(new)):
            in_use = workspace.given_model  # it is no use to compare a model with itself
        before = workspace.predict(in_use, holdout.images) if in_use and in_use != new else Predictions.none()
        after = workspace.predict(new, holdout.images)
        # An image that a model was not run on is no miss of it.
        scored = holdout.only(after.seen & (before.seen or after.seen))
        if len(scored) < len(holdout):
            say(
                f"Only {len(scored):,} of {len(holdout):,} holdout images are known to have been run, and count"
            )
        if len(scored):
            interpolation = workspace.settings.evaluate.interpolation
            comparison = compare_models(scored, before.detections, after.detections, targets, interpolation)
    write_json(workspace.run(step) / "metrics.json", {"format": FORMAT_VERSION, **comparison})


def evict_unused_shards(stores: Sequence["Embeddings"], problem: Problem, new_shards: set[Path]) -> None:
    """Shards that nothing has needed for a month go, but only as fast as new ones take their place.

    So the store of an inbox that is cleared stops growing, and an inbox that is away loses nothing.
    """
    query = problem.query
    needed = [
        problem.pool,
        query.examples.images,
        query.labeled_sample().images,
        query.rejected,
        query.accepted.images,
    ]
    for embeddings in stores:
        folder = Path(embeddings.store.location)
        for shard, _, _ in embeddings.index.locate(pa.concat_tables(needed)["image_id"]):
            (folder / shard).touch()  # a shard's time says when it was last needed
    last_needed = {file: file.stat().st_mtime for file in folder.parent.glob("*/*.parquet")}
    unused = [file for file, moment in last_needed.items() if moment < time.time() - _UNUSED_SECONDS]
    unused = sorted(filter(is_own, unused), key=last_needed.__getitem__)
    carried_over = folder.parent / "replaced-bytes.json"
    allowance = read_json(carried_over) if carried_over.exists() else 0
    allowance += sum(shard.stat().st_size for shard in new_shards)
    while unused and (size := unused[0].stat().st_size) <= allowance:
        (evicted := unused.pop(0)).unlink()
        allowance -= size
        if not any(evicted.parent.glob("*.parquet")):  # the last of an embedding that is no longer used
            replace(stores[0].store, location=str(evicted.parent)).remove_index()
    write_json(carried_over, allowance if unused else 0)
