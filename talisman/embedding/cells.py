"""A segment's regions, grouped into cells of similar ones, so that a question reads only the nearest cells.

Each segment finds its own cells, so they suit its images whatever the season. Its bytes are the number of
cells, where each starts, their centres, the regions' codes cell by cell, and then each region's image.
"""

from dataclasses import dataclass
from typing import Self

import faiss
import numpy as np

from talisman.embedding.segments import Read

BLOCK = 32  # faiss interleaves the codes of this many regions, so a cell holds whole blocks
_MOST_CELLS, _SAMPLES_PER_CELL = 128, 32
_IMAGE_ROW = np.dtype("<u2")  # a segment has far fewer images than it can count


def find_centres(sample: np.ndarray) -> np.ndarray:
    """(cells, e) unit vectors, from (n, e) unit regions."""
    count = int(np.clip(len(sample) // _SAMPLES_PER_CELL, 1, _MOST_CELLS))
    means = faiss.Kmeans(sample.shape[1], count, niter=6, spherical=True, min_points_per_centroid=1)
    means.train(sample)
    return np.asarray(means.centroids)


def members_of(cell_of_region: np.ndarray, cells: int) -> list[np.ndarray]:
    """Each cell's regions. Repeats fill its last block, and change no maximum."""
    ends = np.bincount(cell_of_region, minlength=cells).cumsum()
    members = np.split(np.argsort(cell_of_region, kind="stable"), ends[:-1])
    return [np.resize(each, len(each) + -len(each) % BLOCK) for each in members]


def lay_out(centres: np.ndarray, sizes: list[int], codes: np.ndarray, image_rows: np.ndarray) -> np.ndarray:
    """The bytes to store. `codes` and `image_rows` are in the order of the cells, which have those sizes."""
    header = np.array([len(centres), 0, *np.cumsum(sizes)], "<i4")
    parts = header, centres.astype("<f4").ravel(), codes, image_rows.astype(_IMAGE_ROW)
    return np.concatenate([part.view(np.uint8) for part in parts])


@dataclass(frozen=True)
class Cells:
    """Those of a segment that is open. Regions are e numbers wide, and take a bit for each."""

    read: Read
    starts: np.ndarray  # of each cell among the regions, and then their end
    centres: np.ndarray  # (cells, e)

    @classmethod
    def open(cls, read: Read, width: int) -> Self:
        (count,) = read(np.empty(1, "<i4"), 0)
        starts = read(np.empty(count + 1, "<i4"), 4)
        return cls(read, starts, read(np.empty((count, width), "<f4"), 4 + starts.nbytes))

    @property
    def regions(self) -> int:
        return int(self.starts[-1])

    def nearest(self, query: np.ndarray, regions: int) -> list[range]:
        """The places of the cells nearest to an (e,) query: as few as hold that many regions."""
        order = np.argsort(-self.centres @ query, kind="stable")
        count = np.searchsorted(np.diff(self.starts)[order].cumsum(), regions) + 1
        return [range(*self.starts[cell : cell + 2].tolist()) for cell in np.sort(order[:count])]

    def load(self, cells: list[range], codes: np.ndarray) -> np.ndarray:
        """Fill `codes` with those cells' bytes, and return each of their regions' image."""
        code_size, first_code = self.centres.shape[1] // 8, 4 + self.starts.nbytes + self.centres.nbytes
        first_row = first_code + self.regions * code_size
        image_rows, done = np.empty(sum(map(len, cells)), _IMAGE_ROW), 0
        for cell in cells:
            end = done + len(cell)
            self.read(codes[done * code_size : end * code_size], first_code + cell.start * code_size)
            self.read(image_rows[done:end], first_row + cell.start * _IMAGE_ROW.itemsize)
            done = end
        return image_rows
