"""Each family of timm model, tiny and with random weights, either gives a grid of features or is refused."""

import pytest
import timm
import torch

from talisman.accel.backbone import Backbone
from talisman.accel.hardware import Hardware
from talisman.support.errors import TalismanError

TINY_VIT = {"depth": 1, "embed_dim": 64, "num_heads": 2}
FAMILIES = {
    "vit_small_patch14_reg4_dinov2": TINY_VIT,
    "vit_small_patch16_dinov3": TINY_VIT,
    "vit_base_patch16_siglip_224": TINY_VIT,
    "vit_base_patch32_clip_224": TINY_VIT,
    "deit_tiny_distilled_patch16_224": TINY_VIT,
    "eva02_tiny_patch14_224": TINY_VIT,
    "beit_base_patch16_224": TINY_VIT,
    "swin_tiny_patch4_window7_224": {"depths": (2, 1, 1, 1), "embed_dim": 24},
    "maxvit_pico_rw_256": {},
    "convnext_atto": {"depths": (1, 1, 1, 1)},
    "test_efficientnet": {},
}


def backbone(architecture, folder, **model_args):
    model = timm.create_model(architecture, **model_args)
    timm.models.save_for_hf(model, folder, model_args=model_args, safe_serialization=True)
    return Backbone(folder / "config.json", folder / "model.safetensors", Hardware.choose("cpu", "fp32"))


@pytest.mark.parametrize("architecture", FAMILIES)
def test_features_lie_where_their_pixels_do(architecture, tmp_path):
    torch.manual_seed(0)
    model = backbone(architecture, tmp_path, **FAMILIES[architecture])
    pixels = torch.full((2, 3, 5 * model.stride, 7 * model.stride), 128, dtype=torch.uint8)
    pixels[1, :, : model.stride, -model.stride :] = 255
    patches, scenes = model(pixels)
    assert scenes.shape == (2, patches.shape[3])
    change = (patches[1] - patches[0]).float().norm(dim=2)
    row, column = divmod(int(change.argmax()), change.shape[1])
    assert row < change.shape[0] / 2
    assert column > change.shape[1] / 2


def test_a_model_with_no_grid_is_refused_with_the_families_that_work(tmp_path):
    with pytest.raises(TalismanError, match=r"cannot describe regions.*`embed\.model`.*Swin"):
        backbone("crossvit_tiny_240", tmp_path)
