"""Writing a handout into a folder, in any of the formats. No file that is there is ever replaced."""

import os
import posixpath
import tempfile
from collections.abc import Callable
from pathlib import Path

from talisman.annotations.formats import (
    coco_writer,
    cvat_writer,
    fiftyone_writer,
    label_studio_writer,
    yolo_writer,
)
from talisman.annotations.formats.picks_csv import picks_csv
from talisman.annotations.handout import Handout
from talisman.data.tables import XYXY
from talisman.media.walking import EXPORT_MARK
from talisman.support.errors import TalismanError, unknown
from talisman.support.files import PARTIAL_SUFFIX, write_text

Writer = Callable[[Handout, Path], None]

_LABEL_FILES = ("tasks.json", "annotations.xml", "annotations.json", "data.yaml", "samples.json")
_HOLD_NO_BOXES = ("images", "csv")


def _write_table(handout: Handout, folder: Path) -> None:
    """For the user, who has the originals."""
    rows = [item.pick for item in handout.items() if item.pick]
    columns = ["rank", "image_id", "path", "score", *XYXY, "target", "source", "seconds"]
    write_text(folder / "picks.csv", picks_csv(rows, columns))


def _write_hint_table(handout: Handout, folder: Path) -> None:
    """For annotators, who have the copies, and no need to know where the originals are."""
    rows = [
        {
            **item.pick,
            "file": item.name,
            "source": posixpath.basename(item.pick["source"] or item.pick["path"]),
        }
        for item in handout.items()
        if item.pick
    ]
    columns = ["rank", "image_id", "file", "score", *XYXY, "target", "source", "seconds"]
    write_text(folder / "picks.csv", picks_csv(rows, columns))


def _write_images(handout: Handout, folder: Path) -> None:
    list(handout.copy_images(folder))


EXPORTERS: dict[str, Writer] = {
    "label-studio": label_studio_writer.write,
    "cvat": cvat_writer.write,
    "coco": coco_writer.write,
    "yolo": yolo_writer.write,
    "fiftyone": fiftyone_writer.write,
    "images": _write_images,
    "csv": _write_table,
}


def check_format(form: str, with_boxes: bool = False) -> None:
    """Refuse an unknown format, and one that would drop the boxes."""
    if form not in EXPORTERS:
        raise unknown("format", form, EXPORTERS)
    if with_boxes and not holds_boxes(form):
        others = ", ".join(filter(holds_boxes, EXPORTERS))
        raise TalismanError(f"The format {form} holds no boxes. Choose from: {others}.")


def holds_boxes(form: str) -> bool:
    """Whether the format has a place for boxes, and so for classes."""
    return form not in _HOLD_NO_BOXES


def write_export(handout: Handout, form: str, folder: Path, write_hints: Writer | None = None) -> None:
    """Write the files for one of EXPORTERS. Copies of picks come with `picks.csv`, and with `write_hints`' files."""
    check_format(form, handout.is_labeled)
    if folder.exists() and not folder.is_dir():
        raise TalismanError(f"{folder} is a file, and an export needs a folder. Choose another --out.")
    if any((folder / name).exists() for name in _LABEL_FILES):
        raise TalismanError(
            f"{folder} already holds an export, which may have labels in it by now. Choose another --out."
        )
    folder.mkdir(parents=True, exist_ok=True)
    is_own = all(
        entry.name.startswith(".talisman-") or entry.suffix == PARTIAL_SUFFIX for entry in folder.iterdir()
    )
    if form == "images" and not is_own:  # scans could not tell the copies from the files beside them
        raise TalismanError(
            f"{folder} has files in it, and images need an empty folder. Choose another --out."
        )
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as scratch:
        EXPORTERS[form](handout, Path(scratch))
        if handout.picks and form != "csv":
            _write_hint_table(handout, Path(scratch))
            if write_hints:
                write_hints(handout, Path(scratch))
        entries = sorted(Path(scratch).iterdir(), key=lambda entry: entry.name in _LABEL_FILES)
        for entry in entries:
            if os.path.lexists(folder / entry.name):
                raise TalismanError(f"The export would replace {folder / entry.name}. Choose another --out.")
        # A folder that has the user's own files too must not be hidden from scans.
        for marked in [folder] if is_own else filter(Path.is_dir, entries):
            (marked / EXPORT_MARK).touch()
        for entry in entries:
            entry.rename(folder / entry.name)


def unused_folder(wanted: Path) -> Path:
    """`wanted`, or if that is taken, the first of `wanted-2`, `wanted-3` and so on that is not."""
    folder, number = wanted, 1
    while os.path.lexists(folder):
        number += 1
        folder = wanted.with_name(f"{wanted.name}-{number}")
    return folder
