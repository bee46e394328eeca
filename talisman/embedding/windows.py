"""The geometry of regions. Boxes here are xyxy fractions of the image."""

import numpy as np

_WINDOW_SIDES = (1, 4, 8, 16)  # in patches
_OUTLINE_SHARE = 0.55


def grid_windows(rows: int, columns: int) -> np.ndarray:
    """Squares of several sizes that overlap by half, on a grid of patches; then the whole image."""
    windows = []
    for side in _WINDOW_SIDES:
        height, width = min(side, rows), min(side, columns)
        tops = np.linspace(0, rows - height, (rows - height) // max(1, height // 2) + 1).round()
        lefts = np.linspace(0, columns - width, (columns - width) // max(1, width // 2) + 1).round()
        windows += [(left, top, left + width, top + height) for top in tops for left in lefts]
    return (np.array([*windows, (0, 0, columns, rows)]) / [columns, rows, columns, rows]).astype(np.float32)


def pooling_weights(boxes: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """(boxes, rows x columns): each patch's share of each box. A box counts as at least one patch."""

    def along(low: np.ndarray, high: np.ndarray, cells: int) -> np.ndarray:
        middle = ((low + high) / 2).clip(0, 1)[:, None] * cells
        half = np.maximum((high - low) / 2 * cells, 0.5)[:, None]
        edges = np.arange(cells, dtype=np.float32)
        overlap = (np.minimum(middle + half, edges + 1) - np.maximum(middle - half, edges)).clip(min=0)
        return overlap / overlap.sum(axis=1, keepdims=True)

    x1, y1, x2, y2 = boxes.astype(np.float32).T
    return (along(y1, y2, rows)[:, :, None] * along(x1, x2, columns)[:, None]).reshape(-1, rows * columns)


def matching_box(boxes: np.ndarray, cosines: np.ndarray, outline_objects: bool) -> np.ndarray:
    """Of an image's (r, 4) regions and their (r,) cosines, where the match is."""
    boxes = boxes.astype(np.float32)
    return boxes[cosines.argmax()] if outline_objects else matching_extent(boxes, cosines)


def outline(cosines: np.ndarray) -> np.ndarray:
    """The box around the patches that match almost as well as the best, and touch it or each other.

    >>> outline(np.array([[0.1, 0.8, 0.5, 0.0, 0.7], [0.1, 0.2, 0.6, 0.1, 0.0]]))
    array([0.2, 0. , 0.6, 1. ])
    """
    from scipy import ndimage

    blobs, _ = ndimage.label(cosines >= min(_OUTLINE_SHARE * cosines.max(), cosines.max()), np.ones((3, 3)))
    rows, columns = ndimage.find_objects(blobs)[blobs.flat[cosines.argmax()] - 1]
    return np.array([columns.start, rows.start, columns.stop, rows.stop]) / np.tile(cosines.shape[::-1], 2)


def matching_extent(windows: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """The best window, joined with near ones that match almost as well: one patch is seldom a whole object."""
    sizes = windows[:, 2:] - windows[:, :2]
    best = cosines.argmax()
    extent, reach = windows[best], 2.5 * sizes.min(axis=0)
    others = windows[
        (cosines >= min(0.5 * cosines[best], cosines[best])) & (sizes <= 1.5 * sizes[best]).all(axis=1)
    ]
    for _ in others:
        near = others[
            ((others[:, :2] < extent[2:] + reach) & (others[:, 2:] > extent[:2] - reach)).all(axis=1)
        ]
        extent = np.concatenate([near[:, :2].min(axis=0), near[:, 2:].max(axis=0)])
    return extent


def share_among_classes(probabilities: np.ndarray, count: int) -> np.ndarray:
    """The paper's rule: foreground proposals by score, evenly among predicted classes, then background."""
    predicted, scores = probabilities.argmax(axis=1), probabilities[:, :-1].max(axis=1)
    order = np.argsort(-scores, kind="stable")
    place_in_class = np.empty(len(order))
    for label in np.unique(predicted):
        members = order[predicted[order] == label]
        is_background = label == probabilities.shape[1] - 1
        place_in_class[members] = np.inf if is_background else np.arange(len(members))
    return order[np.argsort(place_in_class[order], kind="stable")][:count]
