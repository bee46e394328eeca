"""One selection: run a strategy behind duplicate control, and explain each pick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import XYXY
from talisman.embedding.embeddings import Vectors
from talisman.search.account import Account
from talisman.search.evidence import StoredEvidence
from talisman.search.gate import Gate
from talisman.search.query import Problem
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


@dataclass(frozen=True)
class Options:
    strategy: str
    budget: int
    seed: list[int] = field(default_factory=lambda: [0])
    eta: float = 1.0
    duplicate_threshold: float | None = 0.8
    caps: Mapping[str, int] = field(default_factory=dict)  # most picks per "video" or attribute value
    min_similarity: float | None = None
    served: Sequence[str] = ()  # the targets of earlier picks, oldest first


@dataclass(frozen=True)
class Picked:
    picks: pa.Table
    examples: list[dict[str, Any]]  # the query's boxes, each with its `best_match` and `matches_nothing`
    account: Account


def pick(problem: Problem, vectors: Vectors | None, options: Options, cache: Path) -> Picked:
    """`cache` is a folder for the duplicate signatures of labelled and pending images."""
    strategy = strategy_named(options.strategy)
    if not problem.pool.num_rows:
        return Picked(PICKS.empty_table(), [], Account(budget=options.budget))
    evidence = StoredEvidence(problem, vectors, options.budget, options.eta, options.seed)
    objectives = strategy.objectives(evidence)
    scores = [objective.gains.copy() for objective in objectives]
    examples, too_unlike = [], 0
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
            too_unlike = int((np.max(matches.resemblance, axis=0) < options.min_similarity).sum())

    gate = Gate(problem, options.duplicate_threshold, options.caps, cache)
    selection = greedy(
        objectives,
        options.budget,
        lambda row: gate.admit(problem.pool.slice(row, 1).to_pylist()[0]),
        _turn_order(problem, options.served, len(objectives)),
    )
    images = problem.pool.take(selection.indices).to_pylist()
    rows = [
        {**image, "rank": rank, "gain": gain, "score": float(scores[turn][index])}
        for rank, (image, index, gain, turn) in enumerate(
            zip(images, selection.indices, selection.gains, selection.turns, strict=True), start=1
        )
    ]
    if strategy.reads == "similarity":
        _explain(rows, selection, evidence)
    matched = {example["target"] for example in examples if not example["matches_nothing"]}
    unmatched = sorted({example["target"] for example in examples} - matched)
    account = Account.of(problem.pool.num_rows, options.budget, len(rows), gate.skips, too_unlike, unmatched)
    return Picked(pa.Table.from_pylist(rows, PICKS), examples, account)


def _turn_order(problem: Problem, served: Sequence[str], parties: int) -> list[int]:
    """The target that has waited longest goes first, so that a small budget starves none."""
    if parties != len(problem.targets):
        return list(range(parties))
    last_served = {target: place for place, target in enumerate(served)}
    return sorted(range(parties), key=lambda turn: last_served.get(str(problem.targets[turn]), -1))


def _explain(rows: list[dict[str, Any]], selection: Selection, evidence: StoredEvidence) -> None:
    for turn in np.unique(selection.turns):
        places = np.flatnonzero(selection.turns == turn)
        best = evidence.best_regions(turn, selection.indices[places])
        for place, box, column in zip(places, best["box"].clip(0, 1).tolist(), best["column"], strict=True):
            row, example = rows[place], evidence.matches.examples[column]
            row.update(zip(XYXY, np.multiply(box, [row["width"], row["height"]] * 2).tolist(), strict=True))
            row.update({f"query_{name}": example[name] for name in ("path", *XYXY)}, target=example["target"])
