"""Duplicate control, which every strategy gets alike: it looks at pixels, not at any model's features."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

SKETCH_SIDE = 72
_CELLS = 16
# (margin, dx, dy) in pixels of the sketch. Comparing these views forgives small shifts and zooms.
_CENTRE = (4, 0, 0)
_VIEWS = [(margin, dx, dy) for margin in (2, 4, 6) for dx in (-2, 0, 2) for dy in (-2, 0, 2)]
_EDGES = 2 * _CELLS * (_CELLS - 1)
_LEAST_CHANGE, _CHANGE_OVER_NOISE = 0.5, 15
_MOST_COMPARED = 16
_FAINTEST_EDGE = 0.25  # about two grey levels in the dark
# What frames with nothing in them share, such as those of a covered lens. No real edges alternate so.
BLANK = np.resize([1, -1], _EDGES).astype(np.float32) / _EDGES**0.5


def sketch(image: Image.Image) -> Image.Image:
    return image.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR)


def signature(small: Image.Image, view: Iterable[float] = _CENTRE) -> np.ndarray:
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


class Frame:
    """A would-be pick, as duplicate control sees it."""

    def __init__(self, small: Image.Image) -> None:
        self._small = small
        self.views = np.stack([signature(small, view) for view in _VIEWS])
        self.signature = self.views[_VIEWS.index(_CENTRE)]

    def changes(self, other: np.ndarray) -> np.ndarray:
        """(16, 16): the cells that differ from that signature far more than noise makes the others."""
        view = np.array(_VIEWS[(self.views @ other).argmax()], float)
        best = signature(self._small, view)
        for step in (1, 1, 0.5, 0.5, 0.25):  # line the two up more finely
            for move in step * np.array(
                [(0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1), (1, 0, 0), (-1, 0, 0)]
            ):
                moved = view + move
                if (
                    moved[0] >= np.abs(moved[1:]).max()
                    and (tried := signature(self._small, moved)) @ other > best @ other
                ):
                    view, best = moved, tried
        down, across = np.split(_EDGES * (best - other) ** 2, 2)
        cells = np.pad(down.reshape(-1, _CELLS), ((1, 2), (1, 1))) + np.pad(
            across.reshape(_CELLS, -1), ((1, 1), (1, 2))
        )
        change = sliding_window_view(cells, (3, 3)).mean(axis=(2, 3))
        return change > _LEAST_CHANGE + _CHANGE_OVER_NOISE * np.median(change)


class Repeats:
    """Images that a pick must not repeat. A repeat has the same frame, and nothing new where its match is."""

    def __init__(self, signatures: Mapping[str, np.ndarray], threshold: float) -> None:
        self._names: list[str] = []
        self._threshold, self._signatures = threshold, np.empty((len(signatures) + 64, _EDGES), np.float32)
        for name, each in signatures.items():
            self.add(name, each if each.any() else BLANK)  # 0.1.0 stored zeros for a blank frame

    def original_of(
        self, frame: Frame, matched_box: Callable[[], np.ndarray | None] = lambda: None
    ) -> str | None:
        """The name of the image that the frame repeats. Changes outside a `matched_box`, in fractions, do not count."""
        signatures, where = self._signatures[: len(self._names)], (slice(None), slice(None))
        rough = signatures @ frame.views.mean(axis=0)  # one product in place of one for every view
        near = (
            np.argpartition(-rough, _MOST_COMPARED)[:_MOST_COMPARED]
            if len(rough) > _MOST_COMPARED
            else np.arange(len(rough))
        )
        likeness = (signatures[near] @ frame.views.T).max(axis=1)
        if (likeness >= self._threshold).any() and (
            box := matched_box()
        ) is not None:  # the cells leave out a margin of one
            x1, y1, x2, y2 = (
                (box * (_CELLS + 2) + [-1, -1, 0, 0])
                .astype(int)
                .clip([0, 0, 1, 1], [_CELLS - 1] * 2 + [_CELLS] * 2)
            )
            where = slice(y1, y2), slice(x1, x2)
        for place in np.argsort(-likeness)[: (likeness >= self._threshold).sum()]:
            if not frame.changes(signatures[near[place]])[where].any():
                return self._names[near[place]]
        return None

    def add(self, name: str, signature: np.ndarray) -> None:
        if len(self._names) == len(self._signatures):
            self._signatures = np.concatenate([self._signatures] * 2)
        self._signatures[len(self._names)] = signature
        self._names.append(name)
