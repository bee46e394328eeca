"""Products with many 8-bit vectors, without first turning those into floats."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from talisman.accel.probe import agrees

_ROWS_AT_ONCE = 128  # as floats, so that they stay in the CPU's cache

Multiply = Callable[[np.ndarray], np.ndarray]


def multiplier(vectors: np.ndarray) -> Multiply:
    """A function from int8 (n, d) to its (n, k) products with the float32 (k, d) `vectors`."""
    return _in_integers(vectors) if _has_integer_products() else partial(_in_floats, vectors)


def _in_floats(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    return np.concatenate([part.astype(np.float32) @ vectors.T for part in parts])


def _in_integers(vectors: np.ndarray) -> Multiply:
    """Each vector becomes two of 8 bits: itself rounded, and what the rounding lost."""
    steps = np.abs(vectors).max(axis=1).clip(min=1e-30) / 127
    coarse = (scaled := vectors.T / steps).round()
    columns = torch.from_numpy(np.hstack([coarse, (254 * (scaled - coarse)).round()]).astype(np.int8, "C"))

    def multiply(rows: np.ndarray) -> np.ndarray:
        products = torch._int_mm(torch.from_numpy(rows), columns).numpy().astype(np.float32)
        return steps * (products[:, : len(steps)] + products[:, len(steps) :] / 254)

    return multiply


@cache
def _has_integer_products() -> bool:
    """Without VNNI, torch has only a slow loop for them."""
    rng = np.random.default_rng(0)
    vectors, rows = rng.normal(size=(2, 40)).astype(np.float32), rng.integers(-127, 128, (24, 40), np.int8)
    return getattr(torch.cpu, "_is_vnni_supported", lambda: False)() and agrees(
        lambda: torch.from_numpy(_in_integers(vectors)(rows)),
        lambda: torch.from_numpy(_in_floats(vectors, rows)),
    )
