import numpy as np
import pytest

from talisman.selection.similarity import RegionScorer, Whitening, unit


@pytest.mark.parametrize("is_whitened", [False, True])
def test_cosines_on_any_hardware_are_numpys(hardware, is_whitened):
    rng = np.random.default_rng(0)
    arrays = {
        "vectors": rng.integers(-127, 128, (50, 60, 384), np.int8),
        "scales": rng.random((50, 60, 1)) + 0.5,
    }
    regions, directions = (arrays["vectors"] * arrays["scales"]).astype(np.float32), rng.normal(size=(3, 384))
    whitening = Whitening.fit(regions.reshape(-1, 384) + 20, 0.5) if is_whitened else None
    expected = (whitening or unit)(regions) @ unit(directions).T
    scorer = RegionScorer(directions, whitening, hardware)
    assert scorer.best_cosines(**arrays) == pytest.approx(expected.max(axis=1), abs=2e-3)
    assert scorer.best_regions(**arrays)[0] == pytest.approx(expected.max(axis=2), abs=2e-3)
