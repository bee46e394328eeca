"""An export for people: a format's files, and a page that shows why each image is there."""

from pathlib import Path
from typing import NamedTuple

from talisman.annotations.exports import write_export
from talisman.annotations.handout import Handout
from talisman.media.drawing import picture
from talisman.reporting.pages import MOST_SHOWN, write_page
from talisman.support.progress import track


class Exported(NamedTuple):
    """Where an export went, with how many images, and what the user should know of it."""

    folder: Path
    images: int
    notes: tuple[str, ...] = ()


def export(handout: Handout, form: str, folder: Path, *notes: str) -> Exported:
    """As `write_export`, with `hints.html`."""
    write_export(handout, form, folder, _write_hints)
    return Exported(folder, handout.images.num_rows, notes)


def _write_hints(handout: Handout, folder: Path) -> None:
    items = handout.items()[:MOST_SHOWN]
    cards = [
        {"name": item.name, "hint": item.hint, "picture": picture(item.path, item.hint_box)}
        for item in track(items, "Drawing hints", len(items))
    ]
    write_page(folder / "hints.html", "hints.html", title="Hints", cards=cards, classes=handout.classes)
