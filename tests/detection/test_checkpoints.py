import os

import numpy as np
import pytest
import torch

from talisman.detection.mmdet.checkpoints import load_weights, read_checkpoint
from talisman.support.errors import TalismanError


def test_a_checkpoint_with_mmengines_logs_in_it_loads(tmp_path):
    from mmengine.logging import HistoryBuffer

    hub = {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}, "best": np.float64(0.5)}
    torch.save({"state_dict": {"weight": torch.ones(1)}, "message_hub": hub}, tmp_path / "epoch.pth")
    assert read_checkpoint(tmp_path / "epoch.pth")["state_dict"]["weight"].item() == 1


def test_loading_never_runs_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {}, "meta": MakesAFolder()}, tmp_path / "bad.pth")
    with pytest.raises(TalismanError, match=r"bad\.pth would run code"):
        read_checkpoint(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:5000] + bytes(64) + content[5064:],
    ],
    ids=["empty", "cut off", "overwritten"],
)
def test_a_damaged_checkpoint_is_named(tmp_path, damage):
    file = tmp_path / "model.pth"
    torch.save({"state_dict": {"weight": torch.ones(5000)}}, file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(TalismanError, match=r"model\.pth is damaged"):
        read_checkpoint(file)


@pytest.mark.parametrize("weights", [{}, {"weight": torch.ones(3, 3), "bias": torch.ones(3)}])
def test_weights_of_another_model_are_refused(weights, tmp_path):
    with pytest.raises(TalismanError, match="does not fit the config"):
        load_weights(torch.nn.Linear(2, 2), {"state_dict": weights}, tmp_path)
