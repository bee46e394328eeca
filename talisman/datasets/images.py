"""The one place where image files become pixels: upright, 8-bit RGB."""

import io
import math
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from talisman.errors import TalismanError
from talisman.files import read_bytes

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})
MAX_PIXELS = 120_000_000

_CODECS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF"]
_JPEG_END = b"\xff\xd9"
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = frozenset({5, 6, 7, 8})  # the EXIF orientations that swap width and height

# MAX_PIXELS takes the place of Pillow's warning, which starts below the size of a phone's photo.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(TalismanError):
    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(f"Cannot read the image {path}: {reason}.")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[type, tuple[str | Path, str]]:
        # Data-loading workers send it between processes.
        return type(self), (self.path, self.reason)


def load_image(path: str | Path, longest_side: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """The image, and its full upright (width, height).

    With `longest_side`, a JPEG may be decoded at a reduced size, never below that one.
    """
    image, size, orientation = _decode(read_image_bytes(path), path, longest_side)
    image = _as_rgb(image)
    if orientation in _TO_UPRIGHT:
        image = image.transpose(_TO_UPRIGHT[orientation])
    image.info = {}  # or saving it would carry over an orientation or colour profile that no longer applies
    return image, size


def upright_size(content: bytes, path: str | Path) -> tuple[int, int]:
    """The (width, height) that `load_image` gives, by the cheapest decoding that shows it will succeed."""
    return _decode(content, path, longest_side=1)[1]


def exif_orientation(path: str | Path) -> int:
    """From 1, stored upright, to 8."""
    return _decode(read_image_bytes(path), path, longest_side=1)[2]


def read_image_bytes(path: str | Path) -> bytes:
    try:
        return read_bytes(path)
    except FileNotFoundError as error:
        raise UnreadableImageError(path, "the file is missing") from error
    except OSError as error:
        raise UnreadableImageError(path, error.strerror or str(error)) from error


def _decode(
    content: bytes, path: str | Path, longest_side: int | None
) -> tuple[Image.Image, tuple[int, int], int]:
    """The pixels as stored, the full upright size and the EXIF orientation."""
    if not content:
        raise UnreadableImageError(path, "the file is empty")
    stream = io.BytesIO(content)
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        image = Image.open(stream, formats=_CODECS)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise UnreadableImageError(path, too_large)
        # libjpeg decodes a cut-off file that is padded with zeros without complaint. The stream is
        # past the header now, so a thumbnail's end marker is not mistaken for the picture's.
        if image.format in ("JPEG", "MPO") and content.rfind(_JPEG_END, stream.tell()) < 0:
            raise UnreadableImageError(path, "the file is cut off")
        if longest_side:
            scale = longest_side / max(width, height)
            image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
        image.load()
    except UnidentifiedImageError as error:
        raise UnreadableImageError(path, "it is not a whole JPEG, PNG, BMP, WebP or TIFF file") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(path, too_large) from error
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableImageError(path, f"the file is cut off or damaged ({error})") from error
    orientation = _orientation_of(image)
    return image, (height, width) if orientation in SIDEWAYS else (width, height), orientation


def _orientation_of(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        return int(orientation) if orientation in _TO_UPRIGHT else 1
    except Exception:  # viewers show a picture with broken EXIF as it is stored
        return 1


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255, which turns the picture white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
