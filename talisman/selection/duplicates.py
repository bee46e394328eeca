"""Duplicate control, which every strategy gets alike: it looks at pixels, not at any model's features."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from PIL import Image

SKETCH_SIDE = 72
_CELLS = 16
# (margin, dx, dy) in pixels of the sketch. Comparing these views forgives small shifts and zooms.
_CENTRE = (4, 0, 0)
_VIEWS = [(margin, dx, dy) for margin in (2, 4, 6) for dx in (-2, 0, 2) for dy in (-2, 0, 2)]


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
    # Saturating keeps a few bright lamps, or the horizon, from deciding alone.
    edges = np.tanh(edges / (2 * np.abs(edges).mean() + 1e-6))
    return edges / max(np.linalg.norm(edges), 1e-9)


class DuplicateGate:
    """Admits an image unless it nearly repeats a known or admitted one, or its group is full."""

    def __init__(self, known: np.ndarray, threshold: float | None, caps: dict[str, int]) -> None:
        self._known, self._threshold, self._caps = known, threshold, caps
        self._admitted: list[np.ndarray] = []
        self._counts: Counter[tuple[str, str]] = Counter()

    def has_room(self, groups: Iterable[tuple[str, str]]) -> bool:
        """`groups` are (name, value) pairs such as ("video", "clip7"); caps go by name."""
        return all(
            self._counts[name, value] < self._caps[name] for name, value in groups if name in self._caps
        )

    def admit(self, image: Image.Image, groups: Iterable[tuple[str, str]]) -> bool:
        if self._threshold is not None:
            small = sketch(image)
            views = np.stack([signature(small, view) for view in _VIEWS])
            for others in (np.array(self._admitted), self._known):
                if len(others) and (others @ views.T).max() >= self._threshold:
                    return False
            self._admitted.append(signature(small))
        self._counts.update(groups)
        return True
