"""The one place where image files become pixels: upright, 8-bit RGB."""

import io
from pathlib import Path

from PIL import Image, ImageOps

from talisman.errors import TalismanError
from talisman.files import read_bytes


class UnreadableImageError(TalismanError):
    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(f"Cannot read the image {path}: {reason}.")
        self.path, self.reason = path, reason


def load_image(path: str | Path, longest_side: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """The image, and its full upright (width, height).

    With `longest_side`, a JPEG may be decoded at a reduced size, never below that one.
    """
    try:
        image = Image.open(io.BytesIO(read_bytes(path)))
        return ImageOps.exif_transpose(image).convert("RGB"), image.size
    except OSError as error:
        raise UnreadableImageError(path, str(error)) from error
