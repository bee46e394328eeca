"""A batch as Label Studio, CVAT and COCO tools take it. Each file is named by its image's id."""

import base64
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pyarrow as pa

from talisman.annotations.formats.cvat import EMPTY_TAG, REJECTED_TAG
from talisman.annotations.formats.label_studio import IMAGE_ID_KEY
from talisman.annotations.label_studio_interface import Interface
from talisman.media.images import load_image
from talisman.media.walking import EXPORT_MARK
from talisman.support.errors import TalismanError
from talisman.support.files import PARTIAL_SUFFIX, replacing, write_json, write_text
from talisman.support.progress import track

Row = dict[str, Any]

MODEL_VERSION = "talisman"
_PART_BYTES = 100 * 2**20  # Label Studio takes 250 MiB at once, and a proxy in front of it may take less
_LABEL_FILES = ("tasks.json", "annotations.xml", "annotations.json")


@dataclass(frozen=True)
class Handout:
    """Images to be labelled."""

    images: pa.Table
    classes: Sequence[str]
    prelabels: Mapping[str, list[Row]]  # image id -> the model's boxes, each with a `score`


def upright_jpeg(path: str) -> bytes:
    """Tools differ on EXIF rotation, colour spaces and bit depths, so they are given none of those."""
    content = io.BytesIO()
    load_image(path)[0].save(content, "JPEG", quality=95)
    return content.getvalue()


def write_export(handout: Handout, form: str, folder: Path) -> None:
    """Write the files for one of EXPORTERS into `folder`. No file that is there is ever replaced."""
    if any((folder / name).exists() for name in _LABEL_FILES):
        raise TalismanError(
            f"{folder} already holds an export, which may have labels in it by now. Choose another --out."
        )
    if folder.exists() and not folder.is_dir():
        raise TalismanError(f"{folder} is a file, and an export needs a folder. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    is_own = all(
        entry.name.startswith(".talisman-") or entry.suffix == PARTIAL_SUFFIX for entry in folder.iterdir()
    )
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as scratch:
        EXPORTERS[form](handout, Path(scratch))
        entries = sorted(Path(scratch).iterdir(), key=lambda entry: entry.name in _LABEL_FILES)
        for entry in entries:
            if os.path.lexists(folder / entry.name):
                raise TalismanError(f"The export would replace {folder / entry.name}. Choose another --out.")
        # A folder that has the user's own files too must not be hidden from scans.
        for marked in [folder] if is_own else filter(Path.is_dir, entries):
            (marked / EXPORT_MARK).touch()
        for entry in entries:
            entry.rename(folder / entry.name)


def label_studio_parts(
    handout: Handout, interface: Interface, most_bytes: int, model_version: str = MODEL_VERSION
) -> Iterator[list[Row]]:
    """The tasks, in lists whose JSON has up to `most_bytes`. A larger task gets a list of its own."""
    part: list[Row] = []
    size = 0
    for image in track(handout.images.to_pylist(), "Preparing tasks", handout.images.num_rows):
        task = _task(image, handout.prelabels.get(image["image_id"], []), interface, model_version)
        own = len(json.dumps(task)) + len(", ")
        if part and size + own > most_bytes:
            yield part
            part, size = [], 0
        part.append(task)
        size += own
    yield part


def _task(image: Row, boxes: Sequence[Row], interface: Interface, model_version: str) -> Row:
    """The picture travels inside the task, so Label Studio needs no access to any storage."""
    width, height = image["width"], image["height"]
    results = []
    for number, box in enumerate(boxes):
        value = {
            "x": 100 * box["x1"] / width,
            "y": 100 * box["y1"] / height,
            "width": 100 * (box["x2"] - box["x1"]) / width,
            "height": 100 * (box["y2"] - box["y1"]) / height,
        }
        about = {"original_width": width, "original_height": height, "score": box["score"]}
        results += [{**result, **about} for result in interface.results(box["label"], value, f"box{number}")]
    picture = "data:image/jpeg;base64," + base64.b64encode(upright_jpeg(image["path"])).decode()
    return {
        "data": {**interface.data(picture), IMAGE_ID_KEY: image["image_id"]},
        "meta": {IMAGE_ID_KEY: image["image_id"]},  # can be listed without fetching the picture
        "predictions": [{"model_version": model_version, "result": results}] if results else [],
    }


def _write_label_studio(handout: Handout, folder: Path) -> None:
    interface = Interface()
    interface.offer(handout.classes)
    for number, tasks in enumerate(label_studio_parts(handout, interface, _PART_BYTES), start=1):
        write_text(folder / ("tasks.json" if number == 1 else f"tasks-{number}.json"), json.dumps(tasks))
    write_text(folder / "labeling_config.xml", interface.config)


def _write_cvat(handout: Handout, folder: Path) -> None:
    kinds = dict.fromkeys(handout.classes, "rectangle")
    for tag in (EMPTY_TAG, REJECTED_TAG):  # CVAT wants names distinct, and a class may be called `empty`
        kinds[tag] = "any" if tag in kinds else "tag"
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    # Datumaro, which CVAT converts with, refuses a file that does not list its labels.
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for name, kind in kinds.items():
        label = SubElement(labels, "label")
        SubElement(label, "name").text = name
        SubElement(label, "type").text = kind
    for number, image in enumerate(_write_images(handout, folder)):
        size = {side: str(image[side]) for side in ("width", "height")}
        entry = SubElement(root, "image", {"id": str(number), "name": image["name"], **size})
        for box in handout.prelabels.get(image["image_id"], []):
            corners = {"xtl": box["x1"], "ytl": box["y1"], "xbr": box["x2"], "ybr": box["y2"]}
            written = {name: f"{value:.2f}" for name, value in corners.items()}
            SubElement(entry, "box", {"label": box["label"], "source": "auto", "occluded": "0", **written})
    write_text(folder / "annotations.xml", _xml(root))
    write_json(
        folder / "labels.json",
        [{"name": name, "type": kind, "attributes": []} for name, kind in kinds.items()],
    )


def _write_coco(handout: Handout, folder: Path) -> None:
    category = {name: number for number, name in enumerate(handout.classes, start=1)}
    images: list[Row] = []
    annotations: list[Row] = []
    for number, image in enumerate(_write_images(handout, folder), start=1):
        images.append(
            {"id": number, "file_name": image["name"], "width": image["width"], "height": image["height"]}
        )
        for box in handout.prelabels.get(image["image_id"], []):
            width, height = box["x2"] - box["x1"], box["y2"] - box["y1"]
            shape = {"bbox": [box["x1"], box["y1"], width, height], "area": width * height, "iscrowd": 0}
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": category[box["label"]],
                    **shape,
                }
            )
    categories = [{"id": number, "name": name} for name, number in category.items()]
    write_json(
        folder / "annotations.json", {"images": images, "annotations": annotations, "categories": categories}
    )


def _write_images(handout: Handout, folder: Path) -> list[Row]:
    images = [
        {**image, "name": f"{image['image_id']}.jpg"}
        for image in handout.images.sort_by("image_id").to_pylist()
    ]
    for image in track(images, "Exporting images", len(images)):
        with replacing(folder / "images" / image["name"]) as scratch:
            scratch.write_bytes(upright_jpeg(image["path"]))
    return images


def _xml(root: Element) -> str:
    indent(root)
    return tostring(root, "unicode") + "\n"


EXPORTERS: dict[str, Callable[[Handout, Path], None]] = {
    "label-studio": _write_label_studio,
    "cvat": _write_cvat,
    "coco": _write_coco,
}
