"""One selection: run a strategy behind duplicate control, and explain each pick."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.datasets.images import UnreadableImageError, load_image
from talisman.datasets.tables import XYXY, attribute_names, paths_of
from talisman.embedding.store import Store
from talisman.embedding.vectors import Vectors
from talisman.errors import unknown
from talisman.mining.evidence import StoredEvidence
from talisman.mining.problem import Problem
from talisman.progress import say, track
from talisman.selection.duplicates import SKETCH_SIDE, DuplicateGate, signature, sketch
from talisman.selection.greedy import Selection, greedy
from talisman.selection.strategies import strategy_named

QUERY_XYXY = [f"query_{corner}" for corner in XYXY]
PICKS = pa.schema(
    [
        ("rank", pa.int32()),
        ("image_id", pa.string()),
        ("path", pa.string()),
        ("gain", pa.float64()),  # what the pick added to the strategy's objective
        ("score", pa.float64()),  # its best similarity to an example, or a baseline's own score
        # The rest is null for strategies that do not look at the query.
        *[(corner, pa.float32()) for corner in XYXY],
        ("target", pa.string()),
        ("query_path", pa.string()),
        *[(corner, pa.float32()) for corner in QUERY_XYXY],
    ]
)
# An example whose best cosine anywhere in the pool is below this has no look-alike there.
_MATCHES_NOTHING = 0.3
_DECODED_SIDE = 4 * SKETCH_SIDE


@dataclass(frozen=True)
class Options:
    strategy: str
    budget: int
    seed: list[int] = field(default_factory=lambda: [0])
    eta: float = 1.0
    duplicate_threshold: float | None = 0.8
    caps: Mapping[str, int] = field(default_factory=dict)  # most picks per "video" or attribute value
    min_similarity: float | None = None


@dataclass(frozen=True)
class Picked:
    picks: pa.Table
    examples: list[dict[str, Any]]  # the query's boxes, each with its `best_match` and `matches_nothing`


def pick(problem: Problem, vectors: Vectors | None, options: Options, cache: Path) -> Picked:
    """`cache` is a folder for the duplicate signatures of labelled and pending images."""
    strategy = strategy_named(options.strategy)
    if not problem.pool.num_rows:
        return Picked(PICKS.empty_table(), [])
    can_cap = {"video", *attribute_names(problem.pool)}
    for name in set(options.caps) - can_cap:
        raise unknown("attribute in `select.caps`", name, can_cap)
    evidence = StoredEvidence(problem, vectors, options.budget, options.eta, options.seed)
    objectives = strategy.objectives(evidence)
    scores = [objective.gains.copy() for objective in objectives]
    examples = []
    if strategy.reads == "similarity":
        matches = evidence.matches
        scores = [similarity.max(axis=1) for similarity in matches.similarities]
        examples = [
            {**example, "best_match": reach, "matches_nothing": reach < _MATCHES_NOTHING}
            for example, reach in zip(matches.examples, matches.reach.tolist(), strict=True)
        ]
        if options.min_similarity is not None:
            for objective, resemblance in zip(objectives, matches.resemblance, strict=True):
                objective.gains[resemblance < options.min_similarity] = -np.inf

    known = np.zeros((0, 0)) if options.duplicate_threshold is None else _signatures(problem, cache)
    gate = DuplicateGate(known, options.duplicate_threshold, dict(options.caps))

    def admit(row: int) -> bool:
        image = problem.pool.slice(row, 1).to_pylist()[0]
        groups = {
            **dict(image["attributes"]),
            **({"video": image["video"]} if image["video"] else {}),
        }.items()
        try:
            return gate.has_room(groups) and gate.admit(load_image(image["path"], _DECODED_SIDE)[0], groups)
        except UnreadableImageError as error:
            say(f"Passed over {error.path}: {error.reason}")
            return False

    selection = greedy(objectives, options.budget, admit)
    images = problem.pool.take(selection.indices).to_pylist()
    rows = [
        {**image, "rank": rank, "gain": gain, "score": float(scores[turn][index])}
        for rank, (image, index, gain, turn) in enumerate(
            zip(images, selection.indices, selection.gains, selection.turns, strict=True), start=1
        )
    ]
    if strategy.reads == "similarity":
        _explain(rows, selection, evidence)
    return Picked(pa.Table.from_pylist(rows, PICKS), examples)


def _explain(rows: list[dict[str, Any]], selection: Selection, evidence: StoredEvidence) -> None:
    for turn in np.unique(selection.turns):
        places = np.flatnonzero(selection.turns == turn)
        best = evidence.best_regions(turn, selection.indices[places])
        for place, box, column in zip(places, best["box"].clip(0, 1).tolist(), best["column"], strict=True):
            row, example = rows[place], evidence.matches.examples[column]
            row.update(zip(XYXY, np.multiply(box, [row["width"], row["height"]] * 2).tolist(), strict=True))
            row.update({f"query_{name}": example[name] for name in ("path", *XYXY)}, target=example["target"])


def _signatures(problem: Problem, cache: Path) -> np.ndarray:
    """Of every image that a pick must not repeat. They are kept, since old images get archived."""
    paths = paths_of(
        pa.concat_tables([problem.labeled.images, problem.query.images, problem.pending, problem.rejected])
    )
    store = Store(str(cache / "signatures"))
    known = store.lookup(list(paths), "signature")
    missing, new = [image_id for image_id in paths if image_id not in known], {}
    for image_id in track(missing, "Reading labelled images", len(missing)):
        with suppress(UnreadableImageError):
            new[image_id] = signature(sketch(load_image(paths[image_id], _DECODED_SIDE)[0]))
    if new:
        store.write(list(new), {"signature": np.stack(list(new.values()))})
    return np.array([*known.values(), *new.values()])
