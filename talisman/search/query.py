"""Everything one selection may know. There is no place in it for the pool's labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from talisman.data.tables import IMAGES, Dataset
from talisman.data.targets import Target

# The labelled set of a fleet can be huge, and more of it than this teaches selection nothing new.
_MOST_LABELED = 2000


@dataclass(frozen=True)
class Problem:
    pool: pa.Table  # the candidates, as IMAGES
    targets: Sequence[Target]
    query: Dataset  # its boxes are the examples
    labeled: Dataset = field(default_factory=Dataset.empty)
    rejected: pa.Table = field(default_factory=IMAGES.empty_table)  # picks that a person turned down
    pending: pa.Table = field(default_factory=IMAGES.empty_table)  # picks that are out for labelling
    held_out: pa.Table = field(default_factory=IMAGES.empty_table)  # what models are scored on; no labels
    confirmed: Sequence[str] = ()  # images of `query` that were not given, but picked and found to be hits

    def labeled_sample(self) -> Dataset:
        """Image ids are hashes, so the smallest are a fair sample, and a stable one as the set grows."""
        return self.labeled.only(sorted(self.labeled.image_ids)[:_MOST_LABELED])
