"""Compare the picture that was labelled with the image that it is said to be a copy of."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

_SIDE = 32
DECODED_SIDE = 4 * _SIDE
_LEAST_CORRELATION = 0.9
_FLAT = 2.0  # grey levels: below this spread, a picture's correlation is that of its noise


class Frame(NamedTuple):
    """The part of a copy that shows the original, in fractions of the copy's sides."""

    x: float
    y: float
    width: float
    height: float


WHOLE = Frame(0, 0, 1, 1)


def opened(content: bytes) -> Image.Image | None:
    """A copy, upright. None unless it is an ordinary 8-bit picture, which every tool shows alike."""
    try:
        image = Image.open(io.BytesIO(content))
        image.draft(None, (DECODED_SIDE, DECODED_SIDE))
        return (
            ImageOps.exif_transpose(image).convert("L") if image.mode in ("RGB", "L", "RGBA", "P") else None
        )
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def frame_in(copy: Image.Image, original: Image.Image) -> Frame | None:
    """Where a resized, stretched or letterboxed copy shows the original. None if it is another picture.

    A mirrored, turned or cropped copy counts as another picture.
    """
    wider = (original.width / original.height) / (copy.width / copy.height)
    width, height = min(1, wider), min(1, 1 / wider)
    frames = [WHOLE]
    if min(width, height) < 0.98:  # padded evenly, or at the right and the bottom
        frames += [Frame((1 - width) / 2, (1 - height) / 2, width, height), Frame(0, 0, width, height)]
    wanted = _thumbnail(original, WHOLE)
    likeness = {frame: _likeness(_thumbnail(copy, frame), wanted) for frame in frames}
    best = max(frames, key=likeness.__getitem__)
    return best if likeness[best] >= _LEAST_CORRELATION else None


def _thumbnail(image: Image.Image, frame: Frame) -> np.ndarray:
    """Its _SIDE ** 2 grey levels."""
    x, y, width, height = np.multiply(frame, image.size * 2).tolist()
    box = (x, y, min(x + width, image.width), min(y + height, image.height))
    return np.asarray(
        image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box), float
    ).ravel()


def _likeness(one: np.ndarray, other: np.ndarray) -> float:
    if min(one.std(), other.std()) < _FLAT:
        return float(np.abs(one - other).mean() < _FLAT)
    return float(np.corrcoef(one, other)[0, 1])
