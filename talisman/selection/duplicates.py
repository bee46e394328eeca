"""Duplicate control, which every strategy gets alike: it looks at pixels, not at any model's features."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

SKETCH_SIDE = 72
_CELLS = 16
# (margin, dx, dy) in pixels of the sketch. Comparing these views forgives small shifts and zooms.
_CENTRE = (4, 0, 0)
_VIEWS = [(margin, dx, dy) for margin in (2, 4, 6) for dx in (-2, 0, 2) for dy in (-2, 0, 2)]
_EDGES = 2 * _CELLS * (_CELLS - 1)
_FAINTEST_EDGE = 0.25  # about two grey levels in the dark
# What frames with nothing in them share, such as those of a covered lens. No real edges alternate so.
BLANK = np.resize([1, -1], _EDGES).astype(np.float32) / _EDGES**0.5


def sketch(image: Image.Image) -> Image.Image:
    return image.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR)


def signature(small: Image.Image, view: tuple[int, int, int] = _CENTRE) -> np.ndarray:
    """A unit vector of a sketch's coarse edges. Exposure, noise and compression barely move it."""
    margin, dx, dy = view
    box = (margin + dx, margin + dy, SKETCH_SIDE - margin + dx, SKETCH_SIDE - margin + dy)
    cells = np.sqrt(
        np.asarray(small.resize((_CELLS, _CELLS), Image.Resampling.BILINEAR, box), np.float32) + 8
    )
    edges = np.concatenate([np.diff(cells, axis=0).ravel(), np.diff(cells, axis=1).ravel()])
    if np.abs(edges).max() < _FAINTEST_EDGE:
        return BLANK
    # Saturating keeps a few bright lamps, or the horizon, from deciding alone.
    edges = np.tanh(edges / (2 * np.abs(edges).mean() + 1e-6))
    return edges / max(np.linalg.norm(edges), 1e-9)


class Repeats:
    """Images that a pick must not nearly repeat, by their signatures."""

    def __init__(self, signatures: Mapping[str, np.ndarray], threshold: float) -> None:
        self._names, self._threshold = list(signatures), threshold
        self._signatures = np.array([each if each.any() else BLANK for each in signatures.values()])
        self._signatures = self._signatures.reshape(-1, len(BLANK))

    def original_of(self, small: Image.Image) -> str | None:
        """The name of the image that the sketch repeats, if any."""
        if not self._names:
            return None
        views = np.stack([signature(small, view) for view in _VIEWS])
        likeness = (self._signatures @ views.T).max(axis=1)
        return self._names[likeness.argmax()] if likeness.max() >= self._threshold else None

    def add(self, name: str, small: Image.Image) -> None:
        self._names.append(name)
        self._signatures = np.vstack([self._signatures, signature(small)])
