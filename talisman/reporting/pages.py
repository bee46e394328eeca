"""Self-contained HTML pages: pictures are inlined, and users' text is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from talisman.data.tables import XYXY
from talisman.media.drawing import Box
from talisman.reporting.summaries import points
from talisman.support.files import write_text
from talisman.support.own_files import refuse_to_replace

MOST_SHOWN = 2000  # a browser copes with this many inlined pictures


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
