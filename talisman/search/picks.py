"""The table of picks: each with its rank, its matching box and the example that it matched."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import XYXY
from talisman.search.matching import Matches
from talisman.selection.greedy import Selection

PICKS = pa.schema(
    [
        ("rank", pa.int32()),
        ("image_id", pa.string()),
        ("path", pa.string()),
        ("gain", pa.float64()),  # what the pick added to the strategy's objective
        ("score", pa.float64()),  # its best similarity to an example, or a baseline's own score
        # The box and the example are null for strategies that do not look at the query.
        *[(corner, pa.float32()) for corner in XYXY],
        ("target", pa.string()),
        ("query_path", pa.string()),
        *[(f"query_{corner}", pa.float32()) for corner in XYXY],
        ("source", pa.string()),  # the file as the user knows it: the clip, for a frame
        ("seconds", pa.float64()),  # into the clip
    ]
)


def describe_picks(
    pool: pa.Table,
    selection: Selection,
    scores: Sequence[np.ndarray],
    matches: Sequence[Matches],
    first_rank: int,
) -> pa.Table:
    """`scores` and `matches` are by turn. Without `matches`, picks have no box."""
    rows = pool.take(selection.indices).to_pylist()
    for place, (row, index, turn) in enumerate(zip(rows, selection.indices, selection.turns, strict=True)):
        attributes = dict(row["attributes"])
        row.update(
            rank=first_rank + place,
            gain=selection.gains[place],
            score=float(scores[turn][index]),
            source=row["path"],
        )
        if "clip_ms" in attributes:
            row.update(source=attributes["clip"], seconds=int(attributes["clip_ms"]) / 1000)
    for turn in np.unique(selection.turns) if matches else ():
        places = np.flatnonzero(selection.turns == turn).tolist()
        boxes, _, columns = matches[turn].locate(selection.indices[places])
        for place, box, column in zip(places, boxes, columns, strict=True):
            row, example = rows[place], matches[turn].examples[column]
            row.update(in_pixels(box, row))
            row.update(
                {f"query_{name}": example.get(name) for name in ("path", *XYXY)}, target=example["target"]
            )
    return pa.Table.from_pylist(rows, PICKS)


def in_pixels(box: np.ndarray, image: Mapping[str, Any]) -> dict[str, float]:
    """The corners of a box that is given in fractions of a row of IMAGES."""
    return dict(zip(XYXY, (box.clip(0, 1) * ([image["width"], image["height"]] * 2)).tolist(), strict=True))
