"""How the index compresses vectors, and scores them in that form.

A search compares vectors under a whitening of its own, which moves a little as the pool changes. A codebook
keeps the whitening that it was fitted with, and translates each question into it.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import faiss
import numpy as np

from talisman.embedding.segments import Segment

_NUMBERS_PER_CODE, _CODE_BITS = 4, 4  # faiss's fast scan, at a bit for each number
_TRAINING_REGIONS = 4096
_SCORED_SHARE = 0.25  # of a segment's images get a score of their own
_IMAGES_AT_ONCE = 128  # so that they stay in the CPU's cache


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

    def encode(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """The bytes for batches of (images, regions, d)."""
        plain: Any = faiss.IndexPQ(*self._shape, faiss.METRIC_INNER_PRODUCT)
        plain.is_trained = True
        for batch in batches:
            plain.add_sa_codes(self._codes(batch.reshape(-1, batch.shape[2])))
        packed = faiss.IndexPQFastScan(plain)
        return faiss.AlignedTable_to_array(packed.codes)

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

        faiss gives only the best regions. The images with none of those share one low score.
        """
        regions = segment.shards[0].layout[column][1][0]
        index = self._scanner(segment, column, segment.size * regions)
        scores = np.full((segment.size, len(queries)), -np.inf, np.float32)
        for query, best in zip(queries, scores.T, strict=True):
            count = 3 * segment.size  # nearly always enough, though an image's regions tend to match together
            while True:
                (products,), (found,) = index.search(query[None], min(count, index.ntotal))
                products, found = products[found >= 0], found[found >= 0]
                np.maximum.at(best, found // regions, products)
                is_scored = best > -np.inf
                if is_scored[wanted].mean() >= _SCORED_SHARE or count >= index.ntotal:
                    break
                count *= 3
            best[~is_scored] = 2 * products[-1] - np.median(best[is_scored]) if len(products) else 0
        return scores

    def _scanner(self, segment: Segment, column: str, regions: int) -> Any:
        """Each thread refills one index. `faiss.read_index` takes ten times as long, and cannot map this kind."""
        if not hasattr(self._per_thread, "index"):
            self._per_thread.index = self._empty_index()
        index, length = self._per_thread.index, segment.extents[column][1]
        index.codes.resize(length)
        index.ntotal, index.ntotal2 = regions, length // index.code_size
        segment.read_into(column, faiss.rev_swig_ptr(index.codes.data(), length))
        return index

    def _empty_index(self) -> Any:
        index = faiss.IndexPQFastScan(*self._shape, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(self.centroids, index.pq.centroids)
        index.is_trained = True
        return index

    def _codes(self, regions: np.ndarray) -> np.ndarray:
        """(n, d) to (n, e / 8) bytes. faiss gives the same, but one region at a time, in four times as long."""
        whitened = self.matrix.T @ (regions - self.mean).T
        whitened /= np.sqrt(np.einsum("ij,ij->j", whitened, whitened)).clip(min=1e-12)
        centroids = self.centroids.reshape(-1, 2**_CODE_BITS, _NUMBERS_PER_CODE)
        codes = np.empty((len(centroids), len(regions)), np.uint8)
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
        decoded = index.pq.decode(self._codes(regions))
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

    def encode(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """The bytes for batches of (images, d)."""
        vectors = np.concatenate(list(batches))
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

    def products(self, segment: Segment, column: str, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's products with the (m, d) vectors, (images, m); and its whitened length."""
        products = np.empty((len(vectors) + 1, segment.size), np.float32)
        buffer, offsets = np.empty(8 * _IMAGES_AT_ONCE, self._record), vectors @ self.mean
        for start in range(0, segment.size, len(buffer)):
            records = buffer[: segment.size - start]
            segment.read_into(column, records.view(np.uint8), start * self._record.itemsize)
            part = products[:, start : start + len(records)]
            for first in range(0, len(records), _IMAGES_AT_ONCE):
                rows = slice(first, first + _IMAGES_AT_ONCE)
                numbers = records["vector"][rows].astype(np.float32)
                for vector, values in zip(vectors, part, strict=False):
                    values[rows] = numbers @ vector
            part[:-1] = part[:-1] * records["scale"] + offsets[:, None]
            part[-1] = records["length"]
        return products[:-1].T, products[-1]

    @cached_property
    def _record(self) -> np.dtype:
        return np.dtype([("scale", "<f4"), ("length", "<f4"), ("vector", "i1", len(self.mean))])


def _some_regions(sample: np.ndarray) -> np.ndarray:
    regions = sample.reshape(-1, sample.shape[2])
    return regions[np.random.default_rng(0).permutation(len(regions))[:_TRAINING_REGIONS]]


def _lengths(whitening: Whitening, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm((vectors - whitening.mean) @ whitening.matrix, axis=1).clip(min=1e-12)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
