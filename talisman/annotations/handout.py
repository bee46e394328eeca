"""What every label format is written from: images, their classes, and any boxes or hints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from talisman.data.tables import XYXY
from talisman.media.drawing import plain_copy
from talisman.support.progress import track

Row = dict[str, Any]

IMAGE_ID_KEY = "talisman_image_id"


class Item(NamedTuple):
    """One image of a handout."""

    image_id: str
    path: str  # where to read it
    width: int
    height: int
    name: str  # of its copy
    boxes: list[Row]
    pick: Row | None

    @property
    def hint_box(self) -> list[float] | None:
        """Where the search found its match, as xyxy."""
        box = [(self.pick or {}).get(corner) for corner in XYXY]
        return None if None in box else [round(float(value or 0), 2) for value in box]

    @property
    def hint(self) -> str:
        """Why it was picked, for the person who labels it."""
        if not self.pick:
            return ""
        target = self.pick.get("target")
        return f"Pick {self.pick['rank']}" + (f", for {target}" if target else "")


@dataclass(frozen=True)
class Handout:
    """Images to be labelled; or, if it `is_labeled`, images with people's labels. Mappings are by image id."""

    images: pa.Table
    classes: Sequence[str]
    boxes: Mapping[str, list[Row]]  # people's if it `is_labeled`; or else a model's, each with a `score`
    picks: Mapping[str, Row] = field(default_factory=dict)  # rows of PICKS, shown as hints
    names: Mapping[str, str] = field(default_factory=dict)  # by default a copy is named by its id
    is_labeled: bool = False

    def items(self) -> list[Item]:
        """Best pick first."""
        items = [
            Item(
                image_id := image["image_id"],
                image["path"],
                image["width"],
                image["height"],
                self.names.get(image_id, f"{image_id}.jpg"),
                self.boxes.get(image_id, []),
                self.picks.get(image_id),
            )
            for image in self.images.to_pylist()
        ]
        return sorted(items, key=lambda item: (item.pick["rank"] if item.pick else 0, item.name))

    def copy_images(self, folder: Path) -> Iterator[Item]:
        """Yields each item once its copy is in `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        for item in track(self.items(), "Exporting images", self.images.num_rows):
            kind = "PNG" if item.name.lower().endswith(".png") else "JPEG"
            with (folder / item.name).open("xb") as file:
                file.write(plain_copy(item.path, kind))
            yield item


def xywh(box: Row, width: float = 1, height: float = 1) -> list[float]:
    """A box's left, top, width and height, with lengths across divided by `width` and down by `height`."""
    x1, y1, x2, y2 = (box[corner] for corner in XYXY)
    return [x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height]
