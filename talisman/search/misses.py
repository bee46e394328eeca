"""What a model misses: in labelled images, as examples to look for; and in the pool, as picks to prefer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from talisman.annotations.reading import read_dataset
from talisman.data.split import draw_query
from talisman.data.tables import Dataset, among, rows_by_image, xyxy_of
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles
from talisman.detection.predictions.source import PredictionFiles
from talisman.detection.predictions.table import Predictions
from talisman.embedding.spec import EmbeddingSpec
from talisman.evaluation.comparison import FOUND_SCORE, found_scores
from talisman.search.matching import Matches
from talisman.search.query import DRAWN_EXAMPLES, Query, listed
from talisman.support.errors import TalismanError
from talisman.support.progress import say

_CONTENDERS_PER_PICK = 2  # further down the ranking, a miss is mostly an image with no target
_FEWEST_CONTENDERS = 10
_LEAST_OVERLAP = 0.5  # of the smaller box, since a matched region may be only a part of its object


def missed_objects(labeled: Dataset, predictions: Predictions) -> Dataset:
    """The objects that the model does not find, in the images that it is known to have been run on."""
    run = labeled.only(predictions.seen)
    if len(run) < len(labeled):
        say(f"Misses are looked for in {len(run):,} of {len(labeled):,} labelled images: those that were run")
    return run.with_boxes(run.boxes.filter(found_scores(run, predictions.detections) < FOUND_SCORE))


def read_question(
    pool: pa.Table,
    path: str | Path | None,
    targets: str | Sequence[str] | None,
    texts: str | Sequence[str] | None,
    labeled_path: str | Path | None,
    files: str | Path | PredictionFiles | None,
) -> Query:
    """`Query.read`, with a model's predictions. If labelled data is all there is, the examples are its misses."""
    if not files:
        return Query.read(path, targets, texts, labeled_path)
    files = PredictionFiles.of(files)
    if path or texts or not labeled_path:
        query = Query.read(path, targets, texts, labeled_path)
        return replace(query, model=files.read(pool, [query.labeled.images]))
    labeled = read_dataset(labeled_path).dataset
    predictions = files.read(pool, [labeled.images])
    missed = missed_objects(labeled, predictions)
    if not len(missed):
        if not targets:
            raise TalismanError(
                f"{files.location} has predictions for none of the images of {labeled_path}, so no miss is "
                "known. Run the model on them too, or say what to look for with --target."
            )
        return replace(Query.read(None, targets, None, labeled_path), model=predictions)
    wanted = [Target.parse(name) for name in listed(targets)] or [Target(name) for name in missed.classes]
    examples = Dataset.empty()
    for target in wanted:
        target.check(labeled)
        if count := min(DRAWN_EXAMPLES, target.objects(missed).num_rows):
            examples = examples.joined(draw_query(missed, [target], count, seed=0))
        else:
            say(f"The model misses no {target}")
    if not len(examples):
        raise TalismanError(f"The model misses no target in {labeled_path}. Give examples as --query.")
    wanted = [target for target in wanted if target.objects(examples).num_rows]
    return Query(wanted, examples, labeled, model=predictions)


def predictor_for(
    query: Query, wanted: bool | None, spec: EmbeddingSpec
) -> Callable[[pa.Table], Predictions] | None:
    """What tells the model's misses, if they are to be preferred. `wanted` is `select.prefer_misses`."""
    model = query.model or spec.detector
    if isinstance(model, Predictions) and wanted is not False:
        return lambda images: model.only(images["image_id"].to_pylist())
    if isinstance(model, DetectorFiles) and wanted:
        return lambda images: model.predict(images, spec.device, spec.precision)
    if wanted:
        say("`select.prefer_misses` does nothing until there is a model: a checkpoint, or predictions")
    return None


def prefer_misses(
    parties: Sequence[Matches], pool: pa.Table, predict: Callable[[pa.Table], Predictions], budget: int
) -> list[np.ndarray]:
    """Each party's similarity, lowered where the model already finds the matching region.

    A best match loses its lead over the first runner-up, in proportion to the model's score for it. So a sure
    find ranks with the runners-up, and what resembles the target little is never lifted for being "missed".
    An image that the model was not run on is neither: it gets the mean score of those that it was.
    """
    count, lowered = max(_FEWEST_CONTENDERS, _CONTENDERS_PER_PICK * math.ceil(budget / len(parties))), []
    for matches in parties:
        best = matches.similarity.max(axis=1)
        ranked = np.argsort(-best, kind="stable")[: count + 1]
        rows, floor = ranked[:count], best[ranked[-1]]
        images, located = pool.take(rows), matches.locate(rows)
        targets = [Target.parse(matches.examples[column]["target"]) for column in located.columns]
        found = _scores_at(images, located.boxes, targets, predict(images))
        is_known = ~np.isnan(found)
        found[~is_known] = found[is_known].mean() if is_known.any() else 0
        similarity = matches.similarity.copy()
        similarity[rows] -= (found * (best[rows] - floor))[:, None]
        lowered.append(similarity)
    return lowered


def _scores_at(
    images: pa.Table, regions: np.ndarray, targets: Sequence[Target], predictions: Predictions
) -> np.ndarray:
    """For each image, the top score of its target's class at its region (fractions); NaN if it was never run."""
    scores, rows = np.full(len(images), np.nan), rows_by_image(predictions.detections)
    for place, (image, target) in enumerate(zip(images.to_pylist(), targets, strict=True)):
        if image["image_id"] in predictions.seen:
            found = predictions.detections.take(np.array(rows.get(image["image_id"], []), np.int64))
            found = found.filter(among(found["label"], classes_of(target, predictions.classes)))
            region = regions[place].astype(np.float32) * ([image["width"], image["height"]] * 2)
            is_there = _overlap(xyxy_of(found), region) >= _LEAST_OVERLAP
            scores[place] = found["score"].to_numpy()[is_there].max(initial=0)
    return scores


def classes_of(target: Target, classes: Sequence[str]) -> list[str]:
    """Those of a model's classes that stand for the target: its own, or else any that its words name."""
    if target.label in classes:
        return [target.label]
    return [name for name in classes if Target(name).is_named_in(target.label)]


def _overlap(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    """For (n, 4) boxes and one (4,) region, the share of the smaller that the two have in common."""
    shared = (np.minimum(boxes[:, 2:], region[2:]) - np.maximum(boxes[:, :2], region[:2])).clip(min=0).prod(1)
    smaller = np.minimum((boxes[:, 2:] - boxes[:, :2]).prod(1), (region[2:] - region[:2]).prod())
    return shared / smaller.clip(min=1e-6)
