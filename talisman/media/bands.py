"""Images with more than 8 bits, or with bands other than colour and transparency, made visible."""

import io
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

MAX_UNPACKED_BYTES = 2**30

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # TIFF's photometric interpretations
_NO_DATA = (0, -9999, -32767)  # and the ends of the number type
_SAMPLED_SIDE = 1024


class TooLargeError(Exception):
    """The header promises more pixels or bytes than allowed."""


class Decoded(NamedTuple):
    """An 8-bit picture as it is stored, and its EXIF orientation."""

    image: Image.Image
    orientation: int


def is_deep_png(content: bytes) -> bool:
    """Whether it has 16 bits a band, of which Pillow would keep only the top 8."""
    return content.startswith(b"\x89PNG") and content[24:25] == b"\x10"


def decode_deep_png(content: bytes) -> Image.Image:
    """A 16-bit PNG as an 8-bit picture, with its transparency."""
    import imagecodecs

    values = np.atleast_3d(imagecodecs.png_decode(content))
    if values.shape[2] in (1, 3):
        return visible(values)
    image = visible(values[..., :-1])
    image.putalpha(Image.fromarray((values[..., -1] >> 8).astype(np.uint8)))
    return image


def decode_special_tiff(content: bytes, max_pixels: int) -> Decoded | None:
    """A TIFF that is deep or has extra bands. None for any other file, which Pillow reads rightly."""
    if not content.startswith(_TIFF_STARTS):
        return None
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page: Any = tiff.pages.first
        colours = 3 if page.photometric == _RGB else 1
        # Given (height, width, bands) and no more, tifffile writes each row as a page.
        shape = tiff.series[0].shape if tiff.is_shaped else ()
        rows_are_pages = len(shape) == 3 and page.ndim == 2 and 1 < shape[2] < min(shape[:2])
        is_plain = (
            page.bitspersample in (1, 2, 4, 8) and page.sampleformat == 1 and page.samplesperpixel == colours
        )
        if page.photometric not in (_WHITE_IS_ZERO, _GREY, _RGB) or (is_plain and not rows_are_pages):
            return None
        stored: Any = tiff.series[0] if rows_are_pages else page
        pixels = shape[0] * shape[1] if rows_are_pages else page.imagewidth * page.imagelength
        if pixels > max_pixels or stored.nbytes > MAX_UNPACKED_BYTES:
            raise TooLargeError
        values = stored.asarray(maxworkers=1)
        values = np.atleast_3d(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values)
        no_data = None
        with suppress(TypeError, ValueError):
            no_data = float(page.tags.valueof("GDAL_NODATA"))
        orientation = int(page.tags.valueof("Orientation", 1))

    is_mask = values.shape[2] == colours + 1 and page.extrasamples != (0,) and _is_mask(values[..., -1])
    if is_mask and page.extrasamples == (1,) and values.dtype == np.uint8 and colours == 3:
        return Decoded(
            Image.frombytes("RGBa", values.shape[1::-1], values.tobytes()).convert("RGBA"), orientation
        )
    image = visible(values[..., : 3 if values.shape[2] >= 3 else 1], no_data)
    if page.photometric == _WHITE_IS_ZERO:
        image = image.point(lambda level: 255 - level)
    if is_mask:
        image.putalpha(
            Image.fromarray((values[..., -1] / values[..., -1].max() * 255).round().astype(np.uint8))
        )
    return Decoded(image, orientation)


def _is_mask(band: np.ndarray) -> bool:
    """Writers call any fourth band alpha, near infrared too. A real one is mostly opaque or clear."""
    opaque = band == (np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1)
    return bool(opaque.any() and (opaque | (band == 0)).mean() > 0.5)


def visible(values: np.ndarray, no_data: float | None = None) -> Image.Image:
    """(height, width, 1 or 3) numbers of any type, as a grey or RGB picture.

    8-bit values stay. 16-bit ones that span half their range keep their top 8 bits. Any others are
    stretched from black to white, all bands alike.
    """
    values = np.abs(values) if values.dtype.kind == "c" else values
    if values.dtype != np.uint8:
        sample = _measured(values, no_data)
        low, high = _extremes(sample)
        if values.dtype.kind == "u" and values.itemsize == 2 and (high - low >= 2**15 or high == low):
            values = values >> 8
        else:
            values = _stretched(values, sample, low, high)
    return Image.fromarray(
        values.astype(np.uint8).squeeze(2) if values.shape[2] == 1 else values.astype(np.uint8)
    )


def _measured(values: np.ndarray, no_data: float | None) -> np.ndarray:
    """An even sample of the picture, with NaN for the values that stand for "no data"."""
    step = -(-max(values.shape[:2]) // _SAMPLED_SIDE)
    sample = values[::step, ::step].astype(np.float64)
    sample[~np.isfinite(sample) | (np.abs(sample) > 1e30) | (sample == no_data)] = np.nan
    ends = (np.iinfo(values.dtype).min, np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else ()
    without = np.where(np.isin(sample, [*_NO_DATA, *ends]), np.nan, sample)
    low, high = _extremes(without)
    return without if high > low else sample  # in a picture of two levels, 0 is one of them


def _extremes(sample: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value that a 2 x 2 block reaches, so that dead and hot pixels do not count."""
    blocks = [sample[:-1, :-1], sample[1:, :-1], sample[:-1, 1:], sample[1:, 1:]]
    for lows, highs in ((np.maximum.reduce(blocks), np.minimum.reduce(blocks)), (sample, sample)):
        if not np.isnan(lows).all() and (low := np.nanmin(lows)) < (high := np.nanmax(highs)):
            return float(low), float(high)
    return 0, 0


def _stretched(values: np.ndarray, sample: np.ndarray, low: float, high: float) -> np.ndarray:
    if high == low:
        high = 1 if values.dtype.kind == "f" and not (sample > 1).any() else 255
    else:
        # A glint or a flame must not leave the rest of the picture black.
        first, last = np.nanpercentile(sample, [1, 99])
        if (margin := (last - first) / 2) > 0:
            low, high = max(low, first - margin), min(high, last + margin)
    levels = np.empty(values.shape, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(values), 256):  # in strips, to keep no copy of the whole in float64
            strip = (values[start : start + 256].astype(np.float64) - low) * (255 / (high - low))
            levels[start : start + 256] = np.nan_to_num(strip).clip(0, 255).round()
    return levels
