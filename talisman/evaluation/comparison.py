"""Two models on one test set: what changed, and how sure one can be."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.datasets.tables import Dataset
from talisman.datasets.targets import Target
from talisman.evaluation.average_precision import match_detections, score_detections, slice_mask

_RESAMPLES = 200
FOUND_SCORE = 0.3  # an object counts as found by a detection at least this sure


def compare_models(
    test: Dataset, before: pa.Table, after: pa.Table, targets: Sequence[Target], interpolation: str
) -> dict[str, Any]:
    """The later model's scores, with the earlier one's beside them and a 95% interval for each target's change."""
    old, new = (score_detections(test, detections, targets, interpolation) for detections in (before, after))
    for group in ("targets", "classes"):
        for name, entry in new[group].items():
            entry["ap_before"] = old[group][name]["ap"]
    matches, rng = (
        [match_detections(test, detections) for detections in (before, after)],
        np.random.default_rng(0),
    )
    for target in targets:
        rows, changes = np.flatnonzero(slice_mask(test, target)), []
        for _ in range(_RESAMPLES if len(rows) else 0):
            copies = np.bincount(rng.choice(rows, len(rows)), minlength=len(test))  # the same images for both
            first, second = (each[target.label].average_precision(copies, interpolation) for each in matches)
            if first is not None and second is not None:
                changes.append(second - first)
        interval = np.percentile(changes, [2.5, 97.5]).tolist() if changes else None
        new["targets"][str(target)]["change_interval"] = interval
    worse = [
        name
        for name, each in new["classes"].items()
        if each["ap"] is not None and each["ap"] < each["ap_before"]
    ]
    return {**new, "map_before": old["map"], "target_ap_before": old["target_ap"], "classes_worse": worse}


def found_scores(test: Dataset, detections: pa.Table) -> np.ndarray:
    """For each row of `test.boxes`, the score of the detection that found it: 0 if none, NaN if it is ignored."""
    scores = np.full(test.boxes.num_rows, np.nan)
    for matches in match_detections(test, detections).values():
        scores[matches.object_rows] = matches.object_scores
    return scores
