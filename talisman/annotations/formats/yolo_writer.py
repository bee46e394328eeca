"""Writing YOLO's layout, as Ultralytics trains on it."""

import json
from pathlib import Path

from talisman.annotations.handout import Handout, xywh
from talisman.annotations.names import image_stem
from talisman.support.files import write_text


def write(handout: Handout, folder: Path) -> None:
    """The format cannot mark a crowd, so a crowd's box is left out."""
    number = {name: place for place, name in enumerate(handout.classes)}
    (folder / "labels").mkdir()
    for item in handout.copy_images(folder / "images"):
        rows = []
        for box in (each for each in item.boxes if not each.get("crowd")):
            x, y, width, height = xywh(box, item.width, item.height)
            values = (f"{value:.6f}" for value in (x + width / 2, y + height / 2, width, height))
            rows.append(f"{number[box['label']]} {' '.join(values)}\n")
        (folder / "labels" / f"{image_stem(item.name)}.txt").write_text("".join(rows))
    # Quoted as in JSON, a class called `no` or `1e3` is text in every version of YAML.
    names = "".join(f"  {place}: {json.dumps(name, ensure_ascii=False)}\n" for name, place in number.items())
    settings = "train: images\nval: images  # name a validation set of your own here\nnames:\n"
    write_text(folder / "data.yaml", settings + names)
    write_text(folder / "classes.txt", "".join(f"{name}\n" for name in handout.classes))
