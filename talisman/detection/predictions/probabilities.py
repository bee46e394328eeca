"""Detections as class probabilities, for the strategies that read a detector's doubt."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import rows_of
from talisman.detection.predictions.table import Predictions

_MOST_REGIONS = 100
_IMAGES_AT_ONCE = 1000


def class_probabilities(
    predictions: Predictions, images: pa.Table
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For n images at a time: (n, r, classes + 1) probabilities, and (n, r) weights that average over regions.

    A detection gives its class its score, and the background, which is last, the rest. An image with none
    has one region of sure background.
    """
    image_ids = images["image_id"].combine_chunks()
    found = rows_of(predictions.detections, images["image_id"])
    rows, scores = pc.index_in(found["image_id"], image_ids).to_numpy(), found["score"].to_numpy()
    labels = pc.index_in(found["label"], pa.array(predictions.classes, pa.string())).to_numpy()
    order = np.lexsort((-scores, rows))
    rows, scores, labels = rows[order], scores[order], labels[order]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    rows, scores, labels, places = (each[places < _MOST_REGIONS] for each in (rows, scores, labels, places))
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        size = min(_IMAGES_AT_ONCE, len(images) - start)
        part = slice(*np.searchsorted(rows, [start, start + size]))
        counts = np.bincount(rows[part] - start, minlength=size).clip(min=1)[:, None]
        probabilities = np.zeros((size, counts.max(), len(predictions.classes) + 1), np.float32)
        probabilities[rows[part] - start, places[part], labels[part]] = scores[part]
        probabilities[..., -1] = 1 - probabilities.sum(axis=-1)
        yield probabilities, ((np.arange(counts.max()) < counts) / counts).astype(np.float32)
