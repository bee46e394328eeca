"""What to look for: a class (`boat`), or a class in a slice (`pedestrian@timeofday=night`)."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from talisman.datasets.tables import Dataset, attribute_names, rows_of
from talisman.errors import TalismanError, unknown


@dataclass(frozen=True)
class Target:
    label: str
    conditions: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Target":
        label, *clauses = (part.strip() for part in text.split("@"))
        parts = [clause.partition("=") for clause in clauses]
        conditions = tuple((name.strip(), value.strip()) for name, _, value in parts)
        if not label or not all(name and value for name, value in conditions):
            raise TalismanError(f"Cannot read the target {text!r}. Write CLASS or CLASS@ATTRIBUTE=VALUE.")
        return cls(label, conditions)

    def __str__(self) -> str:
        return self.label + "".join(f"@{name}={value}" for name, value in self.conditions)

    def check(self, dataset: Dataset) -> None:
        """Refuse a class, attribute or value that the dataset does not have."""
        if self.label not in dataset.classes:
            raise unknown("target class", self.label, dataset.classes)
        names = attribute_names(dataset.images)
        for name, value in self.conditions:
            if name not in names:
                raise unknown("target attribute", name, names)
            values = pc.unique(dataset.attribute(name)).drop_null().to_pylist()
            if value not in values:
                raise unknown(f"value of {name}", value, values)

    def slice_ids(self, dataset: Dataset) -> list[str]:
        """The images that meet the conditions, whether or not they hold the class."""
        inside = pa.array([True] * len(dataset), pa.bool_())
        for name, value in self.conditions:
            inside = pc.and_(inside, pc.equal(dataset.attribute(name), value))
        return dataset.images["image_id"].filter(inside).to_pylist()

    def outside_ids(self, dataset: Dataset) -> list[str]:
        """The images known to fail a condition. One that lacks the attribute is on neither side."""
        outside = pa.array([False] * len(dataset), pa.bool_())
        for name, value in self.conditions:
            outside = pc.or_kleene(outside, pc.not_equal(dataset.attribute(name), value))
        return dataset.images["image_id"].filter(outside).to_pylist()

    def objects(self, dataset: Dataset) -> pa.Table:
        boxes = dataset.objects
        boxes = boxes.filter(pc.equal(boxes["label"], self.label))
        return rows_of(boxes, self.slice_ids(dataset))
