"""Small datasets, written as each tool writes them."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SHARED_DATA = Path(__file__).resolve().parents[2].parent / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="../shared/data is absent")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=(100, 50), orientation=None):
    """Noise that depends on the last two parts of the path, so that images differ."""
    random = np.random.default_rng(zlib.crc32("/".join(path.parts[-2:]).encode()))
    image = Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, exif=exif)
    return path


def boxes_of(dataset):
    """(label, x1, y1, x2, y2) of every box."""
    rows = dataset.boxes.to_pylist()
    return [(row["label"], *(round(row[corner], 2) for corner in ("x1", "y1", "x2", "y2"))) for row in rows]


def column_by_name(dataset, column):
    return {Path(row["path"]).name: row[column] for row in dataset.images.to_pylist()}


def coco(images, size=(100, 50), **annotation_fields):
    """`images` maps a file name to its (label, x, y, width, height) boxes."""
    names = sorted({box[0] for boxes in images.values() for box in boxes})
    return {
        "images": [
            {"id": id_, "file_name": name, "width": size[0], "height": size[1]}
            for id_, name in enumerate(images)
        ],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names)],
        "annotations": [
            {"image_id": id_, "category_id": names.index(label), "bbox": bbox, **annotation_fields}
            for id_, boxes in enumerate(images.values())
            for label, *bbox in boxes
        ],
    }


def voc_object(name="boat", corners=(11, 6, 30, 20), extra=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<object>{extra}<name>{name}</name><bndbox>{box}</bndbox></object>"


def voc(file_name, objects=None, size=(100, 50)):
    return (
        f"<annotation><filename>{file_name}</filename><size><width>{size[0]}</width><height>{size[1]}</height>"
        f"</size>{voc_object() if objects is None else objects}</annotation>"
    )


def bdd_frame(name, label="car", **fields):
    box = {"x1": 10, "y1": 5, "x2": 30, "y2": 20}
    return {"name": name, "labels": [{"category": label, "box2d": box}], **fields}


def cvat_box(source="manual", extra=""):
    return f'<box label="car" source="{source}" xtl="10" ytl="5" xbr="30" ybr="20" {extra}/>'


def cvat(images):
    """`images` maps a file name to the XML of its shapes."""
    body = "".join(
        f'<image name="{name}" width="100" height="50">{xml}</image>' for name, xml in images.items()
    )
    meta = "<meta><job><updated>2026-03-01 09:00:00.5+00:00</updated></job></meta>"
    return f"<annotations><version>1.1</version>{meta}{body}</annotations>"


def rectangle(label="car", **value):
    """A Label Studio result; in pixels it is (10, 5, 30, 20)."""
    value = {"x": 10, "y": 10, "width": 20, "height": 30, "rotation": 0, "rectanglelabels": [label], **value}
    return {"type": "rectanglelabels", "original_width": 100, "original_height": 50, "value": value}


def annotation(*results, by=1, day=1, **fields):
    return {"result": list(results), "completed_by": by, "updated_at": f"2026-03-0{day}T09:00:00Z", **fields}


def task(image, *annotations, **fields):
    return {"id": 7, "data": {"image": image}, "annotations": list(annotations), **fields}
