"""How the index compresses vectors, and scores them in that form.

A search compares vectors under a whitening of its own, which moves a little as the pool changes. A codebook
keeps the whitening that it was fitted with, and translates each question into it.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import faiss
import numpy as np

from talisman.accel import int8
from talisman.embedding.cells import BLOCK, Cells, find_centres, lay_out, members_of
from talisman.embedding.segments import Segment

_NUMBERS_PER_CODE, _CODE_BITS = 4, 4  # faiss's fast scan, at a bit for each number
_TRAINING_REGIONS, _SAMPLES_PER_BATCH = 4096, 256
# Of a segment's regions. On real images, the nearest eighth has the match of 98% of the best twentieth.
_READ_SHARE, _LEAST_READ = 1 / 8, 2**15
_SCORED_SHARE = 0.25  # of a segment's images get a score of their own
_IMAGES_AT_ONCE = 2048  # so that they stay in the CPU's cache

Batches = Callable[[], Iterable[np.ndarray]]  # each call goes through a segment's images anew


class Whitening(Protocol):
    """Vectors are compared as `unit((vector - mean) @ matrix)`."""

    @property
    def mean(self) -> np.ndarray: ...

    @property
    def matrix(self) -> np.ndarray: ...


@dataclass(frozen=True)
class RegionCodebook:
    """Product quantisation of whitened regions, d numbers each, into e bits."""

    mean: np.ndarray  # (d,)
    matrix: (
        np.ndarray
    )  # (d, e): the whitening, and a rotation that spreads the variance evenly over the codes
    centroids: np.ndarray  # faiss's
    _per_thread: threading.local = field(default_factory=threading.local, compare=False, repr=False)
    # Of its first fidelity. On street scenes, another sample keeps 0.99, and night in place of day 0.86.
    least_fidelity: ClassVar[float] = 0.93

    @classmethod
    def fit(cls, whitening: Whitening, sample: np.ndarray) -> Self:
        """`sample` is (images, regions, d)."""
        width = len(whitening.mean)
        padded = width + -width % (2 * _NUMBERS_PER_CODE)
        rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((padded, padded)))[0][:width]
        mean, matrix = np.float32(whitening.mean), np.float32(whitening.matrix @ rotation)
        regions = _unit((_some_regions(sample) - mean) @ matrix)
        quantizer = faiss.ProductQuantizer(padded, padded // _NUMBERS_PER_CODE, _CODE_BITS)
        quantizer.train(np.resize(regions, (_TRAINING_REGIONS, padded)))
        return cls(np.asarray(mean), np.asarray(matrix), faiss.vector_to_array(quantizer.centroids))

    def arrays(self) -> list[np.ndarray]:
        """What there is to store: the constructor's arguments."""
        return [self.mean, self.matrix, self.centroids]

    def encode(self, batches: Batches) -> np.ndarray:
        """The bytes for batches of (images, regions, d)."""
        sample = np.concatenate([_some_regions(batch, _SAMPLES_PER_BATCH) for batch in batches()])
        centres, codes, cell_of_region = find_centres(self._whitened(sample).T), [], []
        for batch in batches():
            whitened = self._whitened(batch.reshape(-1, batch.shape[2]))
            codes.append(self._codes(whitened))
            cell_of_region.append((whitened.T @ centres.T).argmax(axis=1))
        members = members_of(np.concatenate(cell_of_region), len(centres))
        order = np.concatenate(members)
        plain: Any = faiss.IndexPQ(*self._shape, faiss.METRIC_INNER_PRODUCT)
        plain.is_trained = True
        plain.add_sa_codes(np.concatenate(codes)[order])
        packed = faiss.IndexPQFastScan(plain, BLOCK)
        sizes, image_rows = list(map(len, members)), order // batch.shape[1]
        return lay_out(centres, sizes, faiss.AlignedTable_to_array(packed.codes), image_rows)

    def fidelity(self, whitening: Whitening, sample: np.ndarray) -> float:
        """The correlation between true and estimated cosines under that whitening. Drift lowers it."""
        exact, estimated = self._round_trip(whitening, sample)
        return float(np.vdot(exact, estimated) / np.linalg.norm(exact) / np.linalg.norm(estimated))

    def translation(self, whitening: Whitening, sample: np.ndarray) -> np.ndarray:
        """(d, e): takes directions under that whitening to those whose products with codes estimate cosines."""
        exact, estimated = self._round_trip(whitening, sample)
        return np.float32(len(exact) / np.vdot(exact, estimated)) * (self._inverse @ whitening.matrix).T

    def best_regions(
        self, segment: Segment, column: str, queries: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """(images, k): each image's largest product with the (k, e) queries. `wanted` marks those that matter.

        Only the best regions of the nearest cells count. The images with none of those share one low score.
        """
        with segment.reading(column) as read:
            cells = Cells.open(read, self.matrix.shape[1])
            return np.column_stack([self._best_of_each(cells, query, wanted) for query in queries])

    def _best_of_each(self, cells: Cells, query: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        best = np.full(len(wanted), -np.inf, np.float32)
        # Nearly always enough, though an image's regions tend to match together.
        regions, count = max(_LEAST_READ, int(_READ_SHARE * cells.regions)), 2 * len(wanted)
        while True:
            index, image_rows = self._scanner(cells, cells.nearest(query, regions))
            (products,), (found,) = index.search(query[None], min(count, index.ntotal))
            products, found = products[found >= 0], found[found >= 0]
            np.maximum.at(best, image_rows[found], products)
            is_scored = best > -np.inf
            if is_scored[wanted].mean() >= _SCORED_SHARE or min(regions, count) >= cells.regions:
                break
            regions, count = 2 * regions, 3 * count
        best[~is_scored] = 2 * products[-1] - np.median(best[is_scored]) if len(products) else 0
        return best

    def _scanner(self, cells: Cells, chosen: list[range]) -> tuple[Any, np.ndarray]:
        """An index of those cells, and its regions' images.

        Each thread refills one index: `faiss.read_index` would read every cell, and cannot map this kind.
        """
        if not hasattr(self._per_thread, "index"):
            self._per_thread.index = self._empty_index()
        index = self._per_thread.index
        index.ntotal = index.ntotal2 = sum(map(len, chosen))
        index.codes.resize(length := index.ntotal * index.code_size)
        return index, cells.load(chosen, faiss.rev_swig_ptr(index.codes.data(), length))

    def _empty_index(self) -> Any:
        index = faiss.IndexPQFastScan(*self._shape, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(self.centroids, index.pq.centroids)
        index.is_trained = True
        return index

    def _whitened(self, regions: np.ndarray) -> np.ndarray:
        """(n, d) to (e, n) unit columns."""
        whitened = self.matrix.T @ (regions - self.mean).T
        whitened /= np.sqrt(np.einsum("ij,ij->j", whitened, whitened)).clip(min=1e-12)
        return whitened

    def _codes(self, whitened: np.ndarray) -> np.ndarray:
        """(e, n) to (n, e / 8) bytes. faiss gives the same, but one region at a time, in four times as long."""
        centroids = self.centroids.reshape(-1, 2**_CODE_BITS, _NUMBERS_PER_CODE)
        codes = np.empty((len(centroids), whitened.shape[1]), np.uint8)
        numbers = np.arange(2**_CODE_BITS, dtype=np.uint8)[:, None]
        for code, own, part in zip(codes, centroids, np.split(whitened, len(centroids)), strict=True):
            nearness = own @ part
            nearness -= (own**2).sum(axis=1, keepdims=True) / 2
            code[:] = ((nearness == nearness.max(axis=0)) * numbers).max(axis=0)  # a quicker argmax
        return np.ascontiguousarray((codes[::2] | codes[1::2] << _CODE_BITS).T)

    @property
    def _shape(self) -> tuple[int, int, int]:
        """As faiss takes it: the width, the codes for a region, and each one's bits."""
        return self.matrix.shape[1], self.matrix.shape[1] // _NUMBERS_PER_CODE, _CODE_BITS

    def _round_trip(self, whitening: Whitening, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some regions under that whitening: as they are, and as their codes give them back."""
        regions, index = _some_regions(sample), self._empty_index()
        decoded = index.pq.decode(self._codes(self._whitened(regions)))
        exact = _unit((regions - whitening.mean) @ whitening.matrix)
        return exact, decoded @ (self._inverse @ whitening.matrix)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.matrix.astype(np.float64)).astype(np.float32)


@dataclass(frozen=True)
class ImageCodebook:
    """A whole image's vector: centred, a byte for each number, with its length once whitened."""

    mean: np.ndarray  # (d,)
    matrix: np.ndarray  # (d, d)
    least_fidelity: ClassVar[float] = 0.98  # lengths are then a fifth off

    @classmethod
    def fit(cls, whitening: Whitening, _sample: np.ndarray) -> Self:
        """It only keeps the whitening."""
        return cls(whitening.mean.astype(np.float32), whitening.matrix.astype(np.float32))

    def arrays(self) -> list[np.ndarray]:
        """What there is to store: the constructor's arguments."""
        return [self.mean, self.matrix]

    def encode(self, batches: Batches) -> np.ndarray:
        """The bytes for batches of (images, d)."""
        vectors = np.concatenate(list(batches()))
        centred, records = vectors - self.mean, np.empty(len(vectors), self._record)
        records["scale"] = np.abs(centred).max(axis=1).clip(min=1e-12) / 127
        records["length"] = _lengths(self, vectors)
        records["vector"] = (centred / records["scale"][:, None]).round()
        return records.view(np.uint8)

    def fidelity(self, whitening: Whitening, sample: np.ndarray) -> float:
        """How nearly the stored lengths are in proportion to those under that whitening: 1 if they are."""
        ratios = _lengths(self, sample) / _lengths(whitening, sample)
        return float(ratios.mean() / np.sqrt(np.mean(ratios**2)))

    def length_ratio(self, whitening: Whitening, sample: np.ndarray) -> float:
        """Stored lengths over those under that whitening."""
        return float(np.median(_lengths(self, sample) / _lengths(whitening, sample)))

    def multiplier(
        self, column: str, vectors: np.ndarray
    ) -> Callable[[Segment], tuple[np.ndarray, np.ndarray]]:
        """Gives a segment's images' products with the (m, d) vectors, (images, m); and their whitened lengths."""
        size = self._record.itemsize
        # Zeros pass over each record's scale and length, so that records need not be taken apart.
        multiply = int8.multiplier(np.pad(vectors, [(0, 0), (size - len(self.mean), 0)]))

        def products(segment: Segment) -> tuple[np.ndarray, np.ndarray]:
            values = np.empty((segment.size, len(vectors) + 1), np.float32)
            buffer = np.empty(_IMAGES_AT_ONCE, self._record)
            with segment.reading(column) as read:
                for start in range(0, segment.size, len(buffer)):
                    records = read(buffer[: segment.size - start], start * size)
                    part = values[start : start + len(records)]
                    part[:, :-1] = (
                        multiply(records.view(np.int8).reshape(-1, size)) * records["scale"][:, None]
                    )
                    part[:, -1] = records["length"]
            return values[:, :-1] + vectors @ self.mean, values[:, -1]

        return products

    @cached_property
    def _record(self) -> np.dtype:
        return np.dtype([("scale", "<f4"), ("length", "<f4"), ("vector", "i1", len(self.mean))])


def _some_regions(sample: np.ndarray, count: int = _TRAINING_REGIONS) -> np.ndarray:
    regions = sample.reshape(-1, sample.shape[2])
    return regions[np.random.default_rng(0).permutation(len(regions))[:count]]


def _lengths(whitening: Whitening, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm((vectors - whitening.mean) @ whitening.matrix, axis=1).clip(min=1e-12)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
