"""Queries on disk: any label file, a folder of crops, or a saved query, which is COCO with its words."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from talisman.annotations.reading import Reading, read_dataset
from talisman.data.tables import XYXY, Dataset
from talisman.media.images import read_image_bytes
from talisman.media.walking import EXPORT_MARK
from talisman.support.errors import TalismanError
from talisman.support.files import replacing, write_json

_FILE, _KEY, _FORMAT = "query.json", "talisman_query", 1


def saved_part(path: Path) -> dict[str, Any]:
    """The `targets` and `texts` of a saved query, and whether it `has_boxes`. Empty for any other."""
    saved = {}
    with suppress(OSError, ValueError), (path / _FILE if path.is_dir() else path).open("rb") as file:
        if _KEY.encode() in (start := file.read(64)):  # a label file may be huge
            content = json.loads(start + file.read())
            saved = {**content[_KEY], "has_boxes": bool(content["annotations"])}
    if saved.get("format", 0) > _FORMAT:
        raise TalismanError(
            f"{path} has format version {saved['format']}, from a newer Talisman. Upgrade it."
        )
    return saved


def read_query(path: Path, cache: Path | None = None) -> tuple[Reading, list[str], dict[str, list[str]]]:
    """The examples; and, if it is a saved query, its targets and each one's words."""
    saved = saved_part(path)
    has_boxes = saved.get("has_boxes", True)
    reading = read_dataset(path, cache, or_crops=True) if has_boxes else Reading(Dataset.empty(), [], [])
    return reading, saved.get("targets", []), saved.get("texts", {})


def write_query(
    folder: Path, examples: Dataset, targets: Sequence[str], texts: Mapping[str, Sequence[str]]
) -> None:
    """With copies of the pictures, so that the folder can be handed on."""
    refuse_foreign_query(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / EXPORT_MARK).touch()
    images = []
    for image in examples.images.to_pylist():
        name = f"images/{image['image_id']}{PurePosixPath(image['path']).suffix.lower()}"
        if not (folder / name).exists():
            with replacing(folder / name) as scratch:
                scratch.write_bytes(read_image_bytes(image["path"]))
        size = {side: image[side] for side in ("width", "height")}
        images.append(
            {"id": image["image_id"], "file_name": name, **size, "attributes": dict(image["attributes"])}
        )
    annotations, classes = [], examples.classes
    for number, box in enumerate(examples.boxes.to_pylist()):
        x1, y1, x2, y2 = (box[corner] for corner in XYXY)
        place = {"image_id": box["image_id"], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        annotations.append({"id": number, "category_id": classes.index(box["label"]), **place})
    content = {
        _KEY: {"format": _FORMAT, "targets": list(targets), "texts": dict(texts)},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes)],
    }
    write_json(folder / _FILE, content)


def refuse_foreign_query(folder: Path) -> None:
    """A query is saved only into an empty folder, or over an earlier one."""
    is_own = saved_part(folder) or ((folder / EXPORT_MARK).exists() and not (folder / _FILE).exists())
    if folder.exists() and not is_own and (folder.is_file() or any(folder.iterdir())):
        raise TalismanError(
            f"{folder} holds files that Talisman did not write. Move them, or choose another folder."
        )
