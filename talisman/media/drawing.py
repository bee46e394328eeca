"""Pictures of images for people to look at: small, with a box drawn on, or fit to hand to another tool."""

import base64
import io
from collections.abc import Sequence

from PIL import Image, ImageDraw

from talisman.media import bands
from talisman.media.images import UnreadableImageError, load_image, read_image_bytes

MATCH, MISS, FOUND = "#ffd21f", "#ff4d4d", "#2fe06c"
Box = Sequence[float]


def data_url(content: bytes, kind: str) -> str:
    """`kind` is as in `image/jpeg`."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def encoded(image: Image.Image, kind: str = "JPEG", quality: int = 95) -> bytes:
    """The content of a JPEG or PNG file."""
    content = io.BytesIO()
    image.save(content, kind, quality=quality)
    return content.getvalue()


def plain_copy(path: str, kind: str = "JPEG") -> bytes:
    """The image as an upright, 8-bit RGB file of that kind, with no metadata. One that is so keeps its bytes.

    Tools differ on EXIF rotation, colour spaces and bit depths, and EXIF can say where a photo was taken.
    """
    content = read_image_bytes(path)
    return content if _is_plain(content, kind) else encoded(load_image(path)[0], kind)


def _is_plain(content: bytes, kind: str) -> bool:
    try:
        image = Image.open(io.BytesIO(content), formats=[kind])
        if kind == "PNG":
            image.load()  # text and EXIF may follow the pixels
            return image.mode == "RGB" and not image.info and not bands.is_deep_png(content)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return False
    segments = {name for name, _ in getattr(image, "applist", [])}
    return image.mode == "RGB" and segments <= {"APP0"} and content.endswith(b"\xff\xd9")


def draw(path: str, box: Box | None, colour: str = MATCH, side: int = 400, zoom: bool = False) -> Image.Image:
    """The image with the box drawn on it; with `zoom`, a square around the box."""
    image, (width, height) = load_image(path, None if zoom else side)
    left, top, wide, high = 0.0, 0.0, float(width), float(height)
    if zoom and box:
        extent = max(1.7 * max(box[2] - box[0], box[3] - box[1]), width / 10)
        wide, high = min(extent, width), min(extent, height)
        left = min(max((box[0] + box[2] - wide) / 2, 0), width - wide)
        top = min(max((box[1] + box[3] - high) / 2, 0), height - high)
    scale = side / max(wide, high)
    size = max(1, round(wide * scale)), max(1, round(high * scale))
    image = image.resize(
        size, box=(left, top, min(width, left + wide), min(height, top + high)) if zoom else None
    )
    if box:
        corners = [(value - origin) * scale for value, origin in zip(box, (left, top) * 2, strict=True)]
        ImageDraw.Draw(image).rectangle(corners, outline=colour, width=2)
    return image


def picture(path: str, box: Box | None, colour: str = MATCH, side: int = 400, zoom: bool = False) -> str:
    """`draw`, as a URL. An image that has gone leaves a blank: the rest of the page is still of use."""
    try:
        image = draw(path, box, colour, side, zoom)
    except UnreadableImageError:
        image = Image.new("RGB", (side, side // 2), "lightgray")
    return data_url(encoded(image, quality=80), "jpeg")
