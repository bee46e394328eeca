"""Writing what FiftyOne imports as `fiftyone.types.FiftyOneDataset`."""

from pathlib import Path

from talisman.annotations.formats.fiftyone import TRUTH
from talisman.annotations.handout import IMAGE_ID_KEY, Handout, Item, Row, xywh
from talisman.support.files import digest_values, write_json

_VERSION = "1.0.0"  # FiftyOne migrates a dataset from the version that it declares to its own


def write(handout: Handout, folder: Path) -> None:
    """A hint is a polyline in a field of its own, apart from `ground_truth` and the model's `predictions`."""
    samples = []
    for item in handout.copy_images(folder / "data"):
        sample: Row = {
            "_id": _object_id(item.image_id),
            "_media_type": "image",
            "filepath": f"data/{item.name}",
            "tags": [],
            "metadata": {"_cls": "ImageMetadata", "width": item.width, "height": item.height},
            IMAGE_ID_KEY: item.image_id,
        }
        if handout.is_labeled or item.boxes:
            detections = [_detection(item, number, box) for number, box in enumerate(item.boxes)]
            field = TRUTH if handout.is_labeled else "predictions"
            sample[field] = {"_cls": "Detections", "detections": detections}
        if item.pick:
            sample |= {"talisman_rank": item.pick["rank"], "talisman_hint": _hint(item)}
        samples.append(sample)
    write_json(folder / "metadata.json", _metadata(handout))
    write_json(folder / "samples.json", {"samples": samples})


def _object_id(*values: object) -> Row:
    return {"$oid": digest_values(*values)[:24]}


def _detection(item: Item, number: int, box: Row) -> Row:
    detection = {
        "_id": _object_id(item.image_id, number),
        "_cls": "Detection",
        "label": box["label"],
        "bounding_box": xywh(box, item.width, item.height),
    }
    flags = {"confidence": box.get("score"), "iscrowd": box.get("crowd"), "difficult": box.get("difficult")}
    return detection | {name: value for name, value in flags.items() if value}


def _hint(item: Item) -> Row | None:
    if not item.hint_box:
        return None
    x1, y1, x2, y2 = (
        value / side for value, side in zip(item.hint_box, (item.width, item.height) * 2, strict=True)
    )
    outline = {"points": [[[x1, y1], [x2, y1], [x2, y2], [x1, y2]]], "closed": True, "filled": False}
    line = {"_id": _object_id(item.image_id, "hint"), "_cls": "Polyline", "label": item.hint, **outline}
    return {"_cls": "Polylines", "polylines": [line]}


def _metadata(handout: Handout) -> Row:
    fields = [
        _field("id", "ObjectId", db_field="_id"),
        _field("filepath", "String"),
        _field("tags", "List", subfield="fiftyone.core.fields.StringField"),
        _field("metadata", "EmbeddedDocument", embedded_doc_type="fiftyone.core.metadata.ImageMetadata"),
        *(_field(name, "DateTime", read_only=True) for name in ("created_at", "last_modified_at")),
        _field("_media_type", "String"),
        _field("_rand", "Float"),
        _field("_dataset_id", "ObjectId"),
        _field(IMAGE_ID_KEY, "String"),
        _label_field(TRUTH, "Detection"),
    ]
    if not handout.is_labeled:
        fields += [_label_field("predictions", "Detection")] if handout.boxes else []
        fields += [_field("talisman_rank", "Int"), _label_field("talisman_hint", "Polyline")]
    return {
        "name": "talisman",
        "version": _VERSION,
        "media_type": "image",
        "default_classes": list(handout.classes),
        "classes": {TRUTH: list(handout.classes)},
        "sample_fields": fields,
        "frame_fields": [],
    }


def _field(name: str, kind: str, **more: object) -> Row:
    return {
        "name": name,
        "ftype": f"fiftyone.core.fields.{kind}Field",
        "db_field": name,
        "fields": [],
        **more,
    }


def _label_field(name: str, kind: str) -> Row:
    """A field that holds a list of labels of that kind. The app shows the parts that are declared."""
    parts = [
        _field("id", "ObjectId", db_field="_id"),
        _field("label", "String"),
        _field("confidence", "Float"),
    ]
    parts.append(_field("tags", "List", subfield="fiftyone.core.fields.StringField"))
    labels = _field(
        f"{kind.lower()}s",
        "List",
        subfield="fiftyone.core.fields.EmbeddedDocumentField",
        embedded_doc_type=f"fiftyone.core.labels.{kind}",
        fields=parts,
    )
    return _field(
        name, "EmbeddedDocument", embedded_doc_type=f"fiftyone.core.labels.{kind}s", fields=[labels]
    )
