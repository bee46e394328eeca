"""Writing "CVAT for images 1.1"."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from talisman.annotations.formats.cvat import EMPTY_TAG, HINT_LABEL, REJECTED_TAG
from talisman.annotations.handout import Handout, Item, Row
from talisman.support.files import write_json, write_text

_FLAGS = ("difficult", "crowd")


def write(handout: Handout, folder: Path) -> None:
    """`labels.json` is for the raw label editor. A hint is a polyline, which no format takes for an object."""
    labels = _labels(handout)
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    # Datumaro, which CVAT converts with, refuses a file that does not list its labels.
    listed = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for label in labels:
        entry = SubElement(listed, "label")
        SubElement(entry, "name").text = label["name"]
        SubElement(entry, "type").text = label["type"]
        attributes = SubElement(entry, "attributes")
        for attribute in label["attributes"]:
            described = SubElement(attributes, "attribute")
            for key in ("name", "input_type"):
                SubElement(described, key).text = attribute[key]
    for number, item in enumerate(handout.copy_images(folder / "images")):
        size = {"width": str(item.width), "height": str(item.height)}
        image = SubElement(root, "image", {"id": str(number), "name": item.name, **size})
        for box in item.boxes:
            _add_box(image, box, "manual" if handout.is_labeled else "auto")
        if handout.is_labeled and not item.boxes:
            SubElement(image, "tag", label=EMPTY_TAG, source="manual")
        _add_hint(image, item)
    indent(root)
    write_text(folder / "annotations.xml", tostring(root, "unicode") + "\n")
    write_json(folder / "labels.json", labels)


def _labels(handout: Handout) -> list[Row]:
    kinds = dict.fromkeys(handout.classes, "rectangle")
    for tag in (EMPTY_TAG, REJECTED_TAG):  # CVAT wants names distinct, and a class may be called `empty`
        kinds[tag] = "any" if tag in kinds else "tag"
    boxes = [box for each in handout.boxes.values() for box in each]
    flags = [_attribute(flag, "checkbox", "false") for flag in _FLAGS if any(box.get(flag) for box in boxes)]
    labels = [
        {"name": name, "type": kind, "attributes": [] if kind == "tag" else flags}
        for name, kind in kinds.items()
    ]
    if any(item.hint_box for item in handout.items()):
        labels.append(
            {"name": HINT_LABEL, "type": "polyline", "attributes": [_attribute("hint", "text", "")]}
        )
    return labels


def _attribute(name: str, kind: str, default: str) -> Row:
    return {"name": name, "input_type": kind, "mutable": False, "values": [default], "default_value": default}


def _add_box(image: Element, box: Row, source: str) -> None:
    corners = {"xtl": box["x1"], "ytl": box["y1"], "xbr": box["x2"], "ybr": box["y2"]}
    written = {name: f"{value:.2f}" for name, value in corners.items()}
    shape = SubElement(image, "box", {"label": box["label"], "source": source, "occluded": "0", **written})
    for flag in filter(box.get, _FLAGS):
        SubElement(shape, "attribute", name=flag).text = "true"


def _add_hint(image: Element, item: Item) -> None:
    if item.hint_box:
        x1, y1, x2, y2 = item.hint_box
        points = f"{x1},{y1};{x2},{y1};{x2},{y2};{x1},{y2};{x1},{y1}"
        outline = SubElement(image, "polyline", label=HINT_LABEL, source="auto", occluded="0", points=points)
        SubElement(outline, "attribute", name="hint").text = item.hint
