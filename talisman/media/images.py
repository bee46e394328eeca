"""The one place where image files become pixels: upright, 8-bit RGB."""

import io
import logging
import math
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from talisman.media import bands
from talisman.support.errors import TalismanError
from talisman.support.files import read_bytes

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"}
    | {".heic", ".heif", ".hif", ".avif", ".jp2", ".j2k", ".pgm", ".ppm", ".pnm"}
)
# Pictures and clips that are not read. They are named, so that no one believes they were.
OTHER_MEDIA_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".raw"}
    | {".jxl", ".jxr", ".exr", ".hdr", ".psd", ".xcf", ".svg", ".eps", ".tga", ".ico", ".pcx", ".dds", ".qoi"}
    | {
        ".pbm",
        ".pfm",
        ".apng",
        ".dib",
        ".jpx",
        ".dcm",
        ".dicom",
        ".fits",
        ".fit",
        ".nii",
        ".svs",
        ".czi",
        ".nd2",
    }
    | {".braw", ".r3d", ".seq", ".csq", ".insv", ".insp", ".swf", ".m3u8", ".yuv", ".bag", ".mcap", ".svo"}
)
MAX_PIXELS = 120_000_000

_CODECS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM"]
_NOT_AN_IMAGE = "it is not a whole JPEG, PNG, HEIC, AVIF, WebP, TIFF, BMP, GIF, JPEG 2000 or PNM file"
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

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged file is reported once, by name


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
    if image.format not in (None, "JPEG"):  # other decoders keep their own state in `info`
        image = image.copy()
    image.info = {}  # or saving it would carry over an orientation or colour profile that no longer applies
    return image, size


def upright_size(content: bytes, path: str | Path) -> tuple[int, int]:
    """The (width, height) that `load_image` gives, by the cheapest decoding that shows it will succeed."""
    return _decode(content, path, longest_side=1)[1]


def exif_orientation(path: str | Path) -> int:
    """From 1, stored upright, to 8."""
    return _decode(read_image_bytes(path), path, longest_side=1)[2]


def unread_type(suffix: str) -> str:
    """Why a file with one of `OTHER_MEDIA_SUFFIXES` is set aside."""
    return f"{suffix} files are not read; convert it to JPEG, PNG, TIFF or MP4"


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
    try:
        if special := bands.decode_special_tiff(content, MAX_PIXELS):
            image, size = special.image, special.image.size
            orientation = special.orientation
        else:
            image, size, orientation = _decode_with_pillow(content, longest_side)
    except UnidentifiedImageError as error:
        raise UnreadableImageError(path, _NOT_AN_IMAGE) from error
    except (Image.DecompressionBombError, bands.TooLargeError) as error:
        limits = f"{MAX_PIXELS:,} pixels, or {bands.MAX_UNPACKED_BYTES // 2**30} GiB of them"
        raise UnreadableImageError(path, f"it has more than {limits}") from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # the decoders raise many kinds
        raise UnreadableImageError(path, f"the file is cut off or damaged ({str(error).strip()})") from error
    return image, size[::-1] if orientation in SIDEWAYS else size, orientation


def _decode_with_pillow(content: bytes, longest_side: int | None) -> tuple[Image.Image, tuple[int, int], int]:
    """The pixels as stored, their full size and the EXIF orientation."""
    stream, codecs = io.BytesIO(content), _CODECS
    if content[4:8] == b"ftyp":
        import pi_heif

        pi_heif.register_heif_opener(thumbnails=False)
        codecs = [*_CODECS, "HEIF"] if b"avif" in content[8:64] else ["HEIF", *_CODECS]
    image: Image.Image = Image.open(stream, formats=codecs)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise bands.TooLargeError
    # libjpeg decodes a cut-off file that is padded with zeros without complaint. The stream is
    # past the header now, so a thumbnail's end marker is not mistaken for the picture's.
    if image.format in ("JPEG", "MPO"):
        if content.rfind(_JPEG_END, stream.tell()) < 0:
            raise EOFError("it has no end marker")
        if longest_side:
            scale = longest_side / max(width, height)
            image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
    image.load()
    orientation = _orientation_of(image)
    if bands.is_deep_png(content):
        image = bands.decode_deep_png(content)
    return image, (width, height), orientation


def _orientation_of(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        return int(orientation) if orientation in _TO_UPRIGHT else 1
    except Exception:  # viewers show a picture with broken EXIF as it is stored
        return 1


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.atleast_3d(np.asarray(image))
        # Pillow widens a 16-bit PGM to 32 bits.
        image = bands.visible(
            values.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else values
        )
    if image.has_transparency_data:
        image = image.convert("RGBA")
        # A picture that would vanish whole has a fourth band that nothing filled in.
        is_hidden = not image.getchannel("A").getbbox() and image.getcolors(1) is None
        if not is_hidden:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")
