"""Examples that come without their image.

A small picture on its own is embedded unlike the same object in a scene. Controls, cut from the pool at the
same sizes, show what being a crop does to an embedding, so that it can be taken off.
"""

import numpy as np

from talisman.data.tables import XYXY, Dataset, xyxy_of
from talisman.search.phrases import Phrase
from talisman.search.space import Space
from talisman.selection.evidence_weights import standardiser
from talisman.selection.similarity import unit

_CONTROLS = 16
_CONTROL_WEIGHT = 0.7


def is_crop(examples: Dataset) -> np.ndarray:
    """For each box, whether it fills its picture."""
    size_of = {image["image_id"]: (image["width"], image["height"]) for image in examples.images.to_pylist()}
    sizes = np.reshape([size_of[each] for each in examples.boxes["image_id"].to_pylist()], (-1, 2))
    xyxy = xyxy_of(examples.boxes)
    return (xyxy[:, 2:] - xyxy[:, :2] >= 0.99 * sizes).all(axis=1)


def describe_crops(space: Space, crops: Dataset) -> np.ndarray:
    """(n, d) unit vectors, to compare with the pool's regions."""
    own, controls = (
        space.whiten(space.embeddings.of_boxes(each, isolated=True))
        for each in (crops, _controls(space, crops))
    )
    return unit(own - _CONTROL_WEIGHT * controls.mean(axis=0))


def trust_in_words(space: Space, crops: Dataset, phrase: Phrase) -> float:
    """From 0 to 1: how far the words tell the crops from the controls."""
    assert space.words
    own, controls = (phrase.score(space.words.of_boxes(each)) for each in (crops, _controls(space, crops)))
    return float(np.clip(standardiser(controls)(own).mean() - 0.3, 0, 1))


def _controls(space: Space, crops: Dataset) -> Dataset:
    """Each lies around one of its image's most distinct regions, as a crop lies around an object."""
    images, xyxy, boxes = space.sample[:_CONTROLS], xyxy_of(crops.boxes), []
    rows, sizes = space.hold(images), np.resize(xyxy[:, 2:] - xyxy[:, :2], (len(images), 2))
    for place, (image, row, size) in enumerate(zip(images.to_pylist(), rows, sizes, strict=True)):
        frame, region = (
            np.array([image["width"], image["height"]]),
            space.boxes[row, (1 + place) % space.boxes.shape[1]],
        )
        size = np.minimum(size, frame)
        corner = ((region[:2] + region[2:]) / 2 * frame - size / 2).round().clip(0, np.floor(frame - size))
        corners = dict(zip(XYXY, [*corner, *(corner + size)], strict=True))
        boxes.append({"image_id": image["image_id"], "label": "control", **corners})
    return Dataset(images, Dataset.from_rows([], boxes).boxes)
