"""Two models on one test set: what changed, and how sure one can be."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.evaluation.average_precision import ClassMatches, match_detections, score_matches, slice_mask

_RESAMPLES = 200
_HARMLESS_LOSS = 0.01
FOUND_SCORE = 0.3  # an object counts as found by a detection at least this sure


def compare_models(
    test: Dataset, before: pa.Table, after: pa.Table, targets: Sequence[Target], interpolation: str
) -> dict[str, Any]:
    """The later model's scores, with the earlier one's beside them and a 95% interval for each target's change."""
    matches = [match_detections(test, detections) for detections in (before, after)]
    old, new = (score_matches(test, each, targets, interpolation) for each in matches)
    for group in ("targets", "classes"):
        for name, entry in new[group].items():
            entry["ap_before"] = old[group][name]["ap"]
    for target in targets:
        new["targets"][str(target)]["change_interval"] = _change_interval(
            test, matches, [target], interpolation
        )
    for name, scored in (("map", [Target(label) for label in test.classes]), ("target_ap", targets)):
        new[f"{name}_change_interval"] = _change_interval(test, matches, scored, interpolation)
    worse = [
        name
        for name, each in new["classes"].items()
        if each["ap"] is not None and each["ap"] < each["ap_before"]
    ]
    return {**new, "map_before": old["map"], "target_ap_before": old["target_ap"], "classes_worse": worse}


def _change_interval(
    test: Dataset,
    matches: Sequence[Mapping[str, ClassMatches]],
    targets: Sequence[Target],
    interpolation: str,
) -> list[float] | None:
    """The middle 95% of the change in those targets' mean AP, over resamplings of the images."""
    masks, rng, means = [slice_mask(test, target) for target in targets], np.random.default_rng(0), []
    rows = np.flatnonzero(np.any(masks, axis=0))
    for _ in range(_RESAMPLES if len(rows) else 0):
        copies = np.bincount(rng.choice(rows, len(rows)), minlength=len(test))  # the same images for both
        pairs = (
            [each[target.label].average_precision(copies * mask, interpolation) for each in matches]
            for target, mask in zip(targets, masks, strict=True)
        )
        if changes := [second - first for first, second in pairs if first is not None and second is not None]:
            means.append(np.mean(changes))
    return np.percentile(means, [2.5, 97.5]).tolist() if means else None


def is_clearly_worse(comparison: Mapping[str, Any]) -> bool:
    """Whether mAP or target AP fell by more than a point, even at the kind end of its interval."""
    intervals = (comparison.get(f"{name}_change_interval") for name in ("map", "target_ap"))
    return any(interval and interval[1] < -_HARMLESS_LOSS for interval in intervals)


def found_scores(test: Dataset, detections: pa.Table) -> np.ndarray:
    """For each row of `test.boxes`, the score of the detection that found it: 0 if none, NaN if it is ignored."""
    scores = np.full(test.boxes.num_rows, np.nan)
    for matches in match_detections(test, detections).values():
        scores[matches.object_rows] = matches.object_scores
    return scores
