"""What a model finds in some images, and which images those are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import DETECTIONS, rows_except, rows_of
from talisman.support.parquet import read_notes, read_table, write_table


@dataclass(frozen=True)
class Predictions:
    """An image in `seen` with no detection holds nothing that the model finds. Of any other, nothing is known."""

    detections: pa.Table  # DETECTIONS
    seen: frozenset[str]  # the ids of the images that the model is known to have been run on
    classes: Sequence[str]  # all that the model knows

    @classmethod
    def none(cls) -> "Predictions":
        return cls(DETECTIONS.empty_table(), frozenset(), [])

    def only(self, image_ids: Iterable[str]) -> "Predictions":
        seen = self.seen.intersection(image_ids)
        return Predictions(rows_of(self.detections, seen), seen, self.classes)

    def updated(self, newer: "Predictions") -> "Predictions":
        """For the images of both; where both have seen one, `newer`'s."""
        detections = pa.concat_tables([rows_except(self.detections, newer.seen), newer.detections])
        classes = list(dict.fromkeys([*self.classes, *newer.classes]))
        return Predictions(detections, self.seen | newer.seen, classes)

    def save(self, path: Path, **notes: str) -> None:
        """As one table, in which an image with no detection has a row of nulls."""
        empty = sorted(self.seen.difference(self.detections["image_id"].unique().to_pylist()))
        nulls = {field.name: pa.nulls(len(empty), field.type) for field in DETECTIONS}
        table = pa.concat_tables([self.detections, pa.table({**nulls, "image_id": empty}, DETECTIONS)])
        write_table(path, table, {"classes": list(self.classes), **notes})

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        table = read_table(path)
        seen = frozenset(table["image_id"].unique().to_pylist())
        return cls(table.filter(pc.is_valid(table["label"])), seen, read_notes(path)["classes"])
