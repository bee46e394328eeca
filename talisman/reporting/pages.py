"""Self-contained HTML pages: pictures are inlined, and users' text is escaped."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageDraw

from talisman.data.tables import XYXY
from talisman.media.images import UnreadableImageError, load_image
from talisman.reporting.summaries import points
from talisman.support.files import write_text
from talisman.support.own_files import refuse_to_replace

MATCH, MISS, FOUND = "#ffd21f", "#ff4d4d", "#2fe06c"
Box = Sequence[float]


@cache
def _templates() -> Environment:
    loader = PackageLoader("talisman.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["points"] = points
    return environment


def write_page(path: Path, template: str, **values: Any) -> Path:
    refuse_to_replace(path)
    write_text(path, _templates().get_template(template).render(**values))
    return path


def box_of(row: dict[str, Any], prefix: str = "") -> Box | None:
    box = [row[prefix + corner] for corner in XYXY]
    return None if None in box else box


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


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
    content = io.BytesIO()
    image.save(content, "JPEG", quality=80)
    return data_url(content.getvalue(), "jpeg")
