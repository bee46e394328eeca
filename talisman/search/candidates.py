"""Some images of a pool, as marks on its rows. Leaving a few out of a million then copies no table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa

from talisman.support.large_tables import Finder

Ids: TypeAlias = pa.ChunkedArray | Sequence[str]


@dataclass(frozen=True)
class Candidates:
    """Those of the IMAGES `images` whose row `marks` has set."""

    images: pa.Table
    marks: np.ndarray
    _finder: Finder

    @classmethod
    def of(cls, images: pa.Table) -> Self:
        """All of them, each once."""
        finder = Finder(images["image_id"])
        return cls(images, finder.places(images["image_id"]) == np.arange(len(images)), finder)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.marks))

    def table(self) -> pa.Table:
        """Their rows, which are a copy unless they are all."""
        return self.images if self.marks.all() else self.images.take(np.flatnonzero(self.marks))

    def where(self, marks: np.ndarray) -> Self:
        """Those that `marks` has set too."""
        return replace(self, marks=self.marks & marks)

    def without(self, image_ids: Ids) -> Self:
        """The others."""
        marks = self.marks.copy()
        marks[self._rows(image_ids)] = False
        return replace(self, marks=marks)

    def among(self, image_ids: Ids) -> pa.Table:
        """The rows of those that have one of these ids, in the pool's order."""
        return self.images.take(self._rows(image_ids))

    def _rows(self, image_ids: Ids) -> np.ndarray:
        if not isinstance(image_ids, pa.ChunkedArray):
            image_ids = pa.chunked_array([image_ids], pa.string())
        rows = np.unique(self._finder.places(image_ids))
        return rows[(rows >= 0) & self.marks[rows]] if len(self.marks) else rows[:0]
