"""Writing COCO."""

from pathlib import Path

from talisman.annotations.handout import IMAGE_ID_KEY, Handout, Row, xywh
from talisman.support.files import write_json


def write(handout: Handout, folder: Path) -> None:
    """A hint is a field of its image, and no annotation."""
    category = {name: number for number, name in enumerate(handout.classes, start=1)}
    images: list[Row] = []
    annotations: list[Row] = []
    for place, item in enumerate(handout.copy_images(folder / "images"), start=1):
        image = {"id": place, "file_name": item.name, "width": item.width, "height": item.height}
        images.append({**image, IMAGE_ID_KEY: item.image_id})
        if item.pick:
            hint = {"rank": item.pick["rank"], "target": item.pick["target"], "xyxy": item.hint_box}
            images[-1]["talisman_hint"] = hint
        for box in item.boxes:
            bbox = xywh(box)
            about = {"id": len(annotations) + 1, "image_id": place, "category_id": category[box["label"]]}
            shape = {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": int(box.get("crowd", False))}
            flags = {"attributes": {"difficult": True}} if box.get("difficult") else {}
            annotations.append({**about, **shape, **flags})
    categories = [{"id": place, "name": name} for name, place in category.items()]
    write_json(
        folder / "annotations.json", {"images": images, "annotations": annotations, "categories": categories}
    )
