"""The regions of a batch of images: what an encoder gives, and the store's schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from torch import Tensor


def _absent() -> np.ndarray:
    return np.zeros(0)


@dataclass(frozen=True)
class Regions:
    """For n images of r regions each. A field is a column of the store, and empty if absent or not read."""

    boxes: np.ndarray = field(default_factory=_absent)  # (n, r, 4) float16: xyxy, as fractions of the image
    count: np.ndarray = field(
        default_factory=_absent
    )  # (n,) int32: how many of the r are real; the others repeat them
    vectors: np.ndarray = field(default_factory=_absent)  # (n, r, d) float16, or int8 with `scales`
    scales: np.ndarray = field(default_factory=_absent)  # (n, r, 1) float16
    scene: np.ndarray = field(default_factory=_absent)  # (n, d) float16: the whole image's embedding
    probabilities: np.ndarray = field(
        default_factory=_absent
    )  # (n, r, classes + 1) float16: a detector's, background last

    @classmethod
    def of_one(cls, slots: int, scene: ArrayLike = (), **rows: np.ndarray) -> Self:
        """One image, from arrays with a row per region. Repeats fill the slots, and change no maximum."""
        padded = {name: np.resize(each, (1, slots, *each.shape[1:])) for name, each in rows.items()}
        stored = {
            name: each if each.dtype == np.int8 else each.astype(np.float16) for name, each in padded.items()
        }
        return cls(
            count=np.array([len(rows["boxes"])], np.int32), scene=np.array([scene], np.float16), **stored
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(
            **{name: np.concatenate([vars(each)[name] for each in batches]) for name in batches[0].columns()}
        )

    def columns(self) -> dict[str, np.ndarray]:
        """The fields that are present."""
        return {name: array for name, array in vars(self).items() if array.size}

    def dequantize(self) -> np.ndarray:
        """(n, r, d) float32 embeddings."""
        return (
            self.vectors * self.scales.astype(np.float32)
            if self.scales.size
            else self.vectors.astype(np.float32)
        )


def quantize(vectors: "Tensor") -> dict[str, "Tensor"]:
    """(..., d) floats as int8 `vectors` and their `scales`, on the same device.

    >>> import torch
    >>> quantize(torch.tensor([1.0, -254.0, 100.0]))
    {'vectors': tensor([   0, -127,   50], dtype=torch.int8), 'scales': tensor([2.], dtype=torch.float16)}
    """
    scales = (vectors.abs().amax(-1, keepdim=True) / 127).clamp_(min=1e-4).half()
    return {"vectors": (vectors / scales.float()).round_().clamp_(-127, 127).char(), "scales": scales}
