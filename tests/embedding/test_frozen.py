import numpy as np
import pytest
import timm
import torch
from PIL import Image

from talisman.accel.backbone import Backbone
from talisman.embedding.proposers import most_distinct
from talisman.embedding.spec import EmbeddingSpec
from talisman.embedding.windows import (
    grid_windows,
    matching_extent,
    pooling_weights,
    share_among_classes,
)
from talisman.selection.similarity import unit
from talisman.support.errors import TalismanError
from talisman.support.hub import DINOV2, timm_files


def test_the_fast_model_agrees_with_plain_timm(hardware, street):
    config, weights = timm_files(DINOV2)
    plain = timm.create_model(
        DINOV2, pretrained=True, pretrained_cfg_overlay={"file": str(weights)}, dynamic_img_size=True
    ).eval()
    fast = Backbone(config, weights, hardware)
    for size in [(252, 154), (140, 224)]:
        pixels = torch.tensor(np.array(Image.open(street.paths[street.image_ids[0]]).resize(size))).permute(
            2, 0, 1
        )[None]
        mean, std = (torch.tensor(plain.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
        expected = plain.forward_features((pixels / 255 - mean) / std)[0].detach()
        patches, scene = fast(pixels.to(hardware.device))
        cosines = torch.cosine_similarity(torch.cat([scene, patches.flatten(0, 2)]).float().cpu(), expected)
        assert cosines.mean() > 0.995
        assert cosines[0] > 0.99


@pytest.mark.parametrize(("architecture", "width"), [("resnet10t", 512), ("test_vit", 64)])
def test_another_timm_model_can_come_from_a_folder(architecture, width, street, tmp_path):
    timm.models.save_for_hf(timm.create_model(architecture), tmp_path, safe_serialization=True)
    (row,) = EmbeddingSpec(model=str(tmp_path)).build().embed([street.paths[street.image_ids[0]]])
    assert row.vectors[0].shape == (60, width)
    assert row.vectors[0].any()


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(TalismanError, match=r"has no config\.json"):
        timm_files(str(tmp_path))


@pytest.mark.parametrize("size", [(1, 1), (3000, 5), (5, 700)])
def test_an_image_of_any_shape_embeds(size, tmp_path):
    Image.new("RGB", size, "red").save(tmp_path / "odd.png")
    (row,) = EmbeddingSpec().build().embed([str(tmp_path / "odd.png")])
    assert row.vectors[0].shape == (60, 384)


def test_pooling_weighs_patches_by_their_overlap():
    assert pooling_weights(np.array([[0.25, 0, 1, 0.5]]), 2, 2)[0] == pytest.approx([1 / 3, 2 / 3, 0, 0])


@pytest.mark.parametrize("grid", [(1, 1), (3, 40), (23, 40)])
def test_windows_lie_in_the_image_and_cover_it(grid):
    windows = grid_windows(*grid)
    assert windows.min() == 0 and windows.max() == 1
    assert pooling_weights(windows[:-1], *grid).sum(axis=0).min() > 0


def test_the_odd_window_out_is_kept(hardware):
    windows = torch.tensor([[1, 0.01], [1, 0.02], [0, 1], [1, 0]], device=hardware.device)
    assert most_distinct(torch.stack([windows, windows.flip(0)]), 2).tolist() == [[3, 2], [3, 1]]


def test_embedding_on_any_hardware_agrees_with_the_cpu_in_fp32(hardware, street):
    paths, box = list(street.paths.values())[:5], np.array([[10, 20, 90, 100]])
    specs = (
        EmbeddingSpec(device=hardware.device, precision="auto" if hardware.is_half else "fp32"),
        EmbeddingSpec(device="cpu", precision="fp32"),
    )
    ours, reference = (
        np.vstack([*(rows.scene for rows in each.embed(paths)), *each.describe(paths, [box] * 5)])
        for each in (spec.build() for spec in specs)
    )
    assert (unit(ours) * unit(reference)).sum(axis=1).min() > 0.99


def test_a_matching_box_takes_in_its_good_neighbours_only():
    best, neighbour, poor, far, whole = (
        [4, 4, 5, 5],
        [5, 6, 6, 7],
        [3, 4, 4, 5],
        [18, 4, 19, 5],
        [0, 0, 20, 20],
    )
    windows = np.array([best, neighbour, poor, far, whole]) / 20
    assert matching_extent(windows, np.array([0.8, 0.6, 0.1, 0.7, 0.7])) * 20 == pytest.approx([4, 4, 6, 7])


def test_kept_regions_are_shared_among_classes_before_background():
    probabilities = np.array([[0.9, 0, 0.1], [0.8, 0, 0.2], [0.4, 0, 0.6], [0.3, 0.36, 0.34]])
    assert share_among_classes(probabilities, 4).tolist() == [0, 3, 1, 2]
