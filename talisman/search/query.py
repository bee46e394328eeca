"""Everything a search may know beyond the pool's pixels. There is no place in it for the pool's labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from talisman.annotations.reading import read_dataset
from talisman.data.tables import IMAGES, Dataset
from talisman.data.targets import Target, assume_slices, hits
from talisman.support.errors import TalismanError
from talisman.support.progress import say

# The labelled set of a fleet can be huge, and more of it than this teaches selection nothing new.
_MOST_LABELED = 2000
MOST_EXAMPLES = 300


@dataclass(frozen=True)
class Query:
    """What to look for, and what is known already. The tables are IMAGES."""

    targets: Sequence[Target]
    examples: Dataset  # its boxes are the examples
    labeled: Dataset = field(default_factory=Dataset.empty)
    rejected: pa.Table = field(default_factory=IMAGES.empty_table)  # picks that a person turned down
    pending: pa.Table = field(default_factory=IMAGES.empty_table)  # picks that are out for labelling
    held_out: pa.Table = field(default_factory=IMAGES.empty_table)  # what models are scored on
    confirmed: Sequence[str] = ()  # images of `examples` that were not given, but picked and found to be hits
    served: Sequence[str] = ()  # the targets of earlier picks, oldest first

    @classmethod
    def read(cls, path: str | Path, targets: Sequence[str] = ()) -> "Query":
        """From a label file. Without `targets`, each of its classes is one."""
        reading = read_dataset(Path(path))
        for file, reason in reading.skipped:
            say(f"Left out of the query: {file}: {reason}")
        examples = reading.dataset.with_boxes(reading.dataset.objects)
        if not examples.classes:
            raise TalismanError(
                f"Every box in {path} is marked difficult or crowd. Give some plain examples."
            )
        wanted = [Target.parse(name) for name in targets] or [Target(name) for name in examples.classes]
        examples = assume_slices(examples, wanted)
        for target in wanted:
            target.check(examples)
        return cls(wanted, examples)

    def with_hits(self, picked: Dataset) -> "Query":
        """The targets among those labelled picks join the examples."""
        found = hits(picked, self.targets)
        return replace(
            self, examples=self.examples.updated(found), confirmed=[*self.confirmed, *found.image_ids]
        )

    def known_images(self) -> pa.Table:
        """Every image that the query names. None of them is a candidate."""
        return pa.concat_tables([self.labeled.images, self.examples.images, self.pending, self.rejected])

    def labeled_sample(self) -> Dataset:
        """Image ids are hashes, so the smallest are a fair sample, and a stable one as the set grows."""
        return self.labeled.only(sorted(self.labeled.image_ids)[:_MOST_LABELED])

    def given(self) -> Dataset:
        """The examples without the confirmed hits, which soon outnumber them and would let the target drift."""
        return self.examples.without(self.confirmed)

    def labeled_objects(self, target: Target) -> Dataset:
        """Objects of the target's class in the labelled images, in its slice or not."""
        others = self.labeled.without(self.given().image_ids)
        return others.with_boxes(Target(target.label).objects(others).sort_by("image_id")[:MOST_EXAMPLES])

    def examples_of(self, target: Target) -> list[dict[str, Any]]:
        """Rows of BOXES, each with its image's `path` and its `target`."""
        paths, boxes = self.examples.paths, target.objects(self.examples).to_pylist()
        return [{**box, "path": paths[box["image_id"]], "target": str(target)} for box in boxes]
