"""What to look for: a class (`boat`), or a class in a slice (`pedestrian@timeofday=night`)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import Dataset, among, attribute_names, rows_of
from talisman.support.errors import TalismanError, unknown


@dataclass(frozen=True)
class Target:
    label: str
    conditions: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Target":
        """An `@` starts a condition only if an `=` follows it. `@@` is always a plain `@`.

        >>> Target.parse("sign@night@camera=front")
        Target(label='sign@night', conditions=(('camera', 'front'),))
        """
        pieces = [""]
        for token in re.findall(r"@@|@[^@=]*=|.", text, re.DOTALL):
            if token.startswith("@") and token.endswith("="):
                pieces += [token[1:-1], ""]
            else:
                pieces[-1] += token[0]
        label, *rest = (piece.strip() for piece in pieces)
        if not (label and all(rest)):
            raise TalismanError(f"Cannot read the target {text!r}. Write CLASS or CLASS@ATTRIBUTE=VALUE.")
        return cls(label, tuple(zip(rest[::2], rest[1::2], strict=True)))

    def __str__(self) -> str:
        def escaped(text: str) -> str:
            return text.replace("@", "@@") if re.search(r"@(@|.*=|$)", text, re.DOTALL) else text

        return escaped(self.label) + "".join(f"@{name}={escaped(value)}" for name, value in self.conditions)

    def is_named_in(self, text: str) -> bool:
        """Whether the words hold the class's name, or its plural."""
        name = re.escape(self.label.replace("_", " "))
        return bool(re.search(rf"(?<!\w){name}(e?s)?(?!\w)", text.replace("_", " "), re.IGNORECASE))

    def check(self, dataset: Dataset) -> None:
        """Refuse a class, attribute or value that the dataset does not have."""
        if self.label not in dataset.classes:
            hint = " For a slice, write CLASS@ATTRIBUTE=VALUE." * ("@" in self.label)
            raise TalismanError(f"{unknown('target class', self.label, dataset.classes)}{hint}")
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


def hits(picked: Dataset, targets: Sequence[Target]) -> Dataset:
    """The picks that hold a target, with only those objects. This is what a hit means everywhere."""
    boxes = [target.objects(picked) for target in targets]
    objects = pa.concat_tables([picked.boxes[:0], *boxes])
    return picked.only(objects["image_id"]).with_boxes(objects)


def assume_slices(dataset: Dataset, targets: Sequence[Target]) -> Dataset:
    """Where no attribute says otherwise, an image that holds a target's class is taken to be in its slice.

    Query files and inboxes seldom have attributes. Of two slices that exclude each other, the first wins.
    """
    images = dataset.images.to_pylist()
    for target in (each for each in targets if each.conditions):
        holders = set(Target(target.label).objects(dataset)["image_id"].to_pylist())
        for image in (each for each in images if each["image_id"] in holders):
            image["attributes"] = {**dict(target.conditions), **dict(image["attributes"])}
    return Dataset(Dataset.from_rows(images, []).images, dataset.boxes)


def boxes_for_words(picked: Dataset, texts: Sequence[str]) -> Dataset:
    """A target given by words alone has no class. Each box of a class that they name gets a twin under them."""
    twins = [picked.boxes]
    for text in texts:
        named = [label for label in picked.classes if label != text and Target(label).is_named_in(text)]
        boxes = picked.boxes.filter(among(picked.boxes["label"], named))
        twins.append(boxes.set_column(1, "label", pa.repeat(text, boxes.num_rows)))
    return picked.with_boxes(pa.concat_tables(twins))
