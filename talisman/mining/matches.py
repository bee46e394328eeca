"""The similarity of every pool image to the query, streamed over the store."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.accel.hardware import Hardware
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.embedding.embeddings import Vectors
from talisman.embedding.store import Arrays, Reduce
from talisman.mining.knowledge import FROZEN_COLUMNS, Knowledge
from talisman.search.query import Problem
from talisman.selection.similarity import RegionScorer, unit


@dataclass(frozen=True)
class Matches:
    """Each example is a column. The columns of one party that takes turns lie together."""

    examples: list[dict[str, Any]]  # per column: a row of BOXES, with its `path` and `target`
    directions: np.ndarray  # per column, the unit vector that regions are compared with
    turns: list[slice]
    similarities: list[np.ndarray]  # per turn: what the strategies maximise
    resemblance: list[np.ndarray]  # per turn and image: the best region's cosine, with no scene context
    reach: np.ndarray  # per column: the best cosine that the example alone has anywhere in the pool
    scorer: RegionScorer
    stored_columns: list[str]


def match_pool(problem: Problem, vectors: Vectors) -> Matches:
    match = _match_as_in_paper if vectors.spec.name == "detector" else _match_with_what_is_known
    return match(problem, vectors, Hardware.choose(vectors.spec.device, vectors.spec.precision))


def _score_pool(
    problem: Problem, vectors: Vectors, hardware: Hardware, columns: list[str], score: Reduce
) -> Arrays:
    vectors.ensure(problem.pool)
    with hardware.one_thread_each() as threads:
        return vectors.gather(problem.pool, columns, score, threads)


def _examples(query: Dataset, target: Target) -> list[dict[str, Any]]:
    paths = query.paths
    return [
        {**box, "path": paths[box["image_id"]], "target": str(target)}
        for box in target.objects(query).to_pylist()
    ]


def _match_as_in_paper(problem: Problem, vectors: Vectors, hardware: Hardware) -> Matches:
    """S[u, q]: the largest cosine between any proposal of pool image u and any box of query image q."""
    examples = [example for target in problem.targets for example in _examples(problem.query, target)]
    examples.sort(key=lambda example: example["image_id"])
    directions = unit(vectors.of_boxes(problem.query.with_boxes(pa.Table.from_pylist(examples))))
    scorer = RegionScorer(directions, None, hardware)
    cosines = _score_pool(
        problem, vectors, hardware, ["vectors"], lambda arrays: {"best": scorer.best_cosines(arrays)}
    )["best"]
    first_columns = np.unique([example["image_id"] for example in examples], return_index=True)[1]
    similarity = np.maximum.reduceat(cosines, first_columns, axis=1)
    return Matches(
        examples,
        directions,
        [slice(0, len(examples))],
        [similarity],
        [cosines.max(axis=1)],
        cosines.max(axis=0),
        scorer,
        ["vectors"],
    )


def _match_with_what_is_known(problem: Problem, vectors: Vectors, hardware: Hardware) -> Matches:
    """Whitened cosines with each target's examples, steered by labels and rejections, plus scene context."""
    knowledge = Knowledge(problem, vectors, hardware)
    examples: list[dict[str, Any]] = []
    own, steered, turns = [], [], []
    for target in problem.targets:
        query, directions = knowledge.directions(target)
        turns.append(slice(len(examples), len(examples) + len(query)))
        examples += _examples(problem.query, target)[: len(query)]
        own.append(query)
        steered.append(directions)
    contexts = [knowledge.context(target) for target in problem.targets]
    scene_directions = np.stack([context.direction for context in contexts], axis=1).astype(np.float32)
    scorer = RegionScorer(np.vstack([*steered, *own]), knowledge.regions, hardware)
    reaches = []

    def score(arrays: Arrays) -> Arrays:
        cosines, alone = np.hsplit(scorer.best_cosines(arrays), 2)
        reaches.append(alone.max(axis=0))
        return {"cosines": cosines, "scenes": knowledge.scenes(arrays["scene"]) @ scene_directions}

    scored = _score_pool(problem, vectors, hardware, [*FROZEN_COLUMNS, "scene"], score)
    similarities, resemblance = [], []
    for turn, context, projected in zip(turns, contexts, scored["scenes"].T, strict=True):
        cosines = scored["cosines"][:, turn]
        resemblance.append(cosines.max(axis=1))
        cosines += (cosines.mean(axis=1).std() * context.bonus(projected))[:, None].astype(np.float32)
        similarities.append(cosines)
    return Matches(
        examples,
        np.vstack(steered),
        turns,
        similarities,
        resemblance,
        np.max(reaches, axis=0),
        scorer,
        FROZEN_COLUMNS,
    )
