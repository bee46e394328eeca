"""The image and box tables that every stage reads and writes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

XYXY = ["x1", "y1", "x2", "y2"]

IMAGES = pa.schema(
    [
        ("image_id", pa.string()),  # hash of the file's bytes
        ("path", pa.string()),  # absolute, or a URL
        ("width", pa.int32()),  # of the upright image
        ("height", pa.int32()),
        ("split", pa.string()),  # "train", "test", or null where the dataset does not say
        ("video", pa.string()),  # null for a still
        ("attributes", pa.map_(pa.string(), pa.string())),
    ]
)

BOXES = pa.schema(
    [
        ("image_id", pa.string()),
        ("label", pa.string()),
        *[(corner, pa.float32()) for corner in XYXY],  # pixels of the upright image
        ("difficult", pa.bool_()),
        ("crowd", pa.bool_()),
    ]
)

DETECTIONS = pa.schema(
    [
        ("image_id", pa.string()),
        ("label", pa.string()),
        *[(corner, pa.float32()) for corner in XYXY],
        ("score", pa.float32()),
    ]
)


def among(column: pa.ChunkedArray, values: Iterable[str]) -> pa.ChunkedArray:
    is_column = isinstance(values, pa.ChunkedArray)
    return pc.is_in(column, values if is_column else pa.array(list(values), pa.string()))


def rows_of(table: pa.Table, image_ids: Iterable[str]) -> pa.Table:
    return table.filter(among(table["image_id"], image_ids))


def rows_except(table: pa.Table, image_ids: Iterable[str]) -> pa.Table:
    return table.filter(pc.invert(among(table["image_id"], image_ids)))


def distinct(*tables: pa.Table) -> pa.Table:
    """Each image of the tables once, in the order of their ids."""
    images = pa.concat_tables(tables).sort_by("image_id")
    first_rows = pc.index_in(images["image_id"], images["image_id"])
    return images.take(pc.unique(first_rows))


def lowest_ids(images: pa.Table, count: int) -> pa.Table:
    """Image ids are hashes, so these are a fair sample, and a stable one as the images grow in number."""
    lowest = pc.bottom_k_unstable(images["image_id"], 2 * count)  # some may be there twice
    return distinct(images.take(lowest))[:count]


def attribute_names(images: pa.Table) -> set[str]:
    return {name for chunk in images["attributes"].chunks for name in chunk.keys.unique().tolist()}


def attribute_of(images: pa.Table, name: str) -> pa.ChunkedArray:
    """Each image's value of the attribute, or null."""
    return pc.map_lookup(images["attributes"], name, "first")


def paths_of(images: pa.Table) -> dict[str, str]:
    return dict(zip(images["image_id"].to_pylist(), images["path"].to_pylist(), strict=True))


def xyxy_of(table: pa.Table) -> np.ndarray:
    """The table's boxes as an (n, 4) array."""
    return np.column_stack([table[corner].to_numpy() for corner in XYXY])


def rows_by_image(table: pa.Table) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, image_id in enumerate(table["image_id"].to_pylist()):
        rows[image_id].append(row)
    return dict(rows)


@dataclass(frozen=True)
class Dataset:
    """Labelled images. One with no row in `boxes` was labelled and holds nothing."""

    images: pa.Table
    boxes: pa.Table

    @classmethod
    def from_rows(cls, images: Sequence[dict[str, Any]], boxes: Sequence[dict[str, Any]]) -> "Dataset":
        """Attributes default to none, and a box to neither difficult nor crowd."""
        return cls(
            pa.Table.from_pylist([{"attributes": {}, **image} for image in images], IMAGES),
            pa.Table.from_pylist([{"difficult": False, "crowd": False, **box} for box in boxes], BOXES),
        )

    @classmethod
    def empty(cls) -> "Dataset":
        return cls.from_rows([], [])

    def __len__(self) -> int:
        return self.images.num_rows

    @property
    def image_ids(self) -> list[str]:
        return self.images["image_id"].to_pylist()

    @property
    def paths(self) -> dict[str, str]:
        return paths_of(self.images)

    @property
    def classes(self) -> list[str]:
        return sorted(pc.unique(self.boxes["label"]).to_pylist())

    @property
    def objects(self) -> pa.Table:
        """The boxes that count: difficult and crowd boxes are neither hits nor examples."""
        return self.boxes.filter(pc.invert(pc.or_(self.boxes["difficult"], self.boxes["crowd"])))

    def attribute(self, name: str) -> pa.ChunkedArray:
        """Each image's value of the attribute, or null."""
        return attribute_of(self.images, name)

    def only(self, image_ids: Iterable[str]) -> "Dataset":
        return self._with_images(rows_of(self.images, image_ids))

    def without(self, image_ids: Iterable[str]) -> "Dataset":
        return self._with_images(rows_except(self.images, image_ids))

    def _with_images(self, images: pa.Table) -> "Dataset":
        return Dataset(images, rows_of(self.boxes, images["image_id"]))

    def unlabeled(self) -> pa.Table:
        """The images as a pool shows them: with no boxes, and no attributes either."""
        nothing = pa.array([[]] * len(self), IMAGES.field("attributes").type)
        return self.images.drop_columns("attributes").append_column("attributes", nothing)

    def with_boxes(self, boxes: pa.Table) -> "Dataset":
        return replace(self, boxes=boxes)

    def updated(self, newer: "Dataset") -> "Dataset":
        """Both datasets' images; where both have one, `newer`'s labels win."""
        older = self.without(newer.image_ids)
        return Dataset(
            pa.concat_tables([older.images, newer.images]), pa.concat_tables([older.boxes, newer.boxes])
        )

    def joined(self, other: "Dataset") -> "Dataset":
        """Both datasets' images, with the boxes of both."""
        return Dataset(self.updated(other).images, pa.concat_tables([self.boxes, other.boxes]))
