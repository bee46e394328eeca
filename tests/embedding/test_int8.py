import numpy as np
import pytest
import torch

from talisman.accel import int8


@pytest.mark.parametrize("is_gone", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_products_are_exact_to_a_ten_thousandth_with_or_without_torchs_private_call(
    seed, is_gone, monkeypatch
):
    monkeypatch.setattr(int8, "_has_integer_products", int8._has_integer_products.__wrapped__)
    if is_gone:
        monkeypatch.delattr(torch, "_int_mm")
    rng = np.random.default_rng(seed)
    count, width, questions = rng.integers(1, [400, 800, 4])
    rows = rng.integers(-128, 128, (count, width), np.int8)
    vectors = np.float32(rng.normal(size=(questions + 1, width)) * 10.0 ** rng.integers(-6, 6))
    vectors[-1] = 0
    errors = np.abs(int8.multiplier(vectors)(rows) - rows @ np.float64(vectors.T))
    assert (errors <= 1e-4 * np.outer(*(np.linalg.norm(each, axis=1) for each in (rows, vectors)))).all()
