"""A batch as Label Studio, CVAT and COCO tools take it. Each file is named by its image's id."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pyarrow as pa
from defusedxml.ElementTree import fromstring

from talisman.datasets.formats.cvat import EMPTY_TAG, REJECTED_TAG
from talisman.datasets.formats.label_studio import IMAGE_ID_KEY
from talisman.datasets.images import load_image
from talisman.errors import TalismanError
from talisman.files import replacing, write_json, write_text

Row = dict[str, Any]

_LABEL_STUDIO_INTERFACE = """<View>
  <Image name="image" value="$image" zoomControl="true"/>
  <RectangleLabels name="label" toName="image"/>
</View>"""


@dataclass(frozen=True)
class Handout:
    images: pa.Table
    classes: Sequence[str]
    prelabels: Mapping[str, list[Row]]  # image id -> the model's boxes, each with a `score`


def upright_jpeg(path: str) -> bytes:
    """Tools differ on EXIF rotation, colour spaces and bit depths, so they are given none of those."""
    content = io.BytesIO()
    load_image(path)[0].save(content, "JPEG", quality=95)
    return content.getvalue()


def label_studio_config(classes: Sequence[str], existing: str | None = None) -> str:
    """A labelling interface with those classes: a new one, or `existing` with the ones it lacks."""
    view = fromstring(existing or _LABEL_STUDIO_INTERFACE)
    choices = view.find(".//RectangleLabels")
    if choices is None:
        raise TalismanError(
            "The Label Studio project has no <RectangleLabels>. Name another in `nightly.label_studio_project`."
        )
    offered = {label.get("alias") or label.get("value") for label in choices.iter("Label")}
    missing = [name for name in classes if name not in offered]
    for name in missing:
        # In a value, `$word` stands for a task's data. The alias is what annotations then carry.
        shown = {"value": name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}"), "alias": name}
        SubElement(choices, "Label", shown if "$" in name else {"value": name})
    return existing if existing and not missing else _xml(view)


def label_studio_task(image: Row, boxes: Sequence[Row]) -> dict[str, Any]:
    """The picture travels inside the task, so Label Studio needs no access to any storage."""
    width, height = image["width"], image["height"]
    results = [
        {
            "from_name": "label",
            "to_name": "image",
            "type": "rectanglelabels",
            "original_width": width,
            "original_height": height,
            "score": box["score"],
            "value": {
                "x": 100 * box["x1"] / width,
                "y": 100 * box["y1"] / height,
                "width": 100 * (box["x2"] - box["x1"]) / width,
                "height": 100 * (box["y2"] - box["y1"]) / height,
                "rectanglelabels": [box["label"]],
            },
        }
        for box in boxes
    ]
    picture = "data:image/jpeg;base64," + base64.b64encode(upright_jpeg(image["path"])).decode()
    return {
        "data": {"image": picture, IMAGE_ID_KEY: image["image_id"]},
        "meta": {IMAGE_ID_KEY: image["image_id"]},  # can be listed without fetching the picture
        "predictions": [{"model_version": "talisman", "result": results}] if results else [],
    }


def _write_label_studio(handout: Handout, folder: Path) -> None:
    tasks = [
        label_studio_task(image, handout.prelabels.get(image["image_id"], []))
        for image in handout.images.to_pylist()
    ]
    write_json(folder / "tasks.json", tasks)
    write_text(folder / "labeling_config.xml", label_studio_config(handout.classes))


def _write_cvat(handout: Handout, folder: Path) -> None:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    for number, image in enumerate(_write_images(handout, folder)):
        size = {side: str(image[side]) for side in ("width", "height")}
        entry = SubElement(root, "image", {"id": str(number), "name": image["name"], **size})
        for box in handout.prelabels.get(image["image_id"], []):
            corners = {"xtl": box["x1"], "ytl": box["y1"], "xbr": box["x2"], "ybr": box["y2"]}
            written = {name: f"{value:.2f}" for name, value in corners.items()}
            SubElement(entry, "box", {"label": box["label"], "source": "auto", "occluded": "0", **written})
    write_text(folder / "annotations.xml", _xml(root))
    kinds = dict.fromkeys(handout.classes, "rectangle")
    for tag in (EMPTY_TAG, REJECTED_TAG):  # CVAT wants names distinct, and a class may be called `empty`
        kinds[tag] = "any" if tag in kinds else "tag"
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
    for image in images:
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
