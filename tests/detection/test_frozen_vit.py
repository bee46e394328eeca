import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from talisman.accel.hardware import Hardware
from talisman.detection.files import find_config
from talisman.detection.mmdet.checkpoints import read_checkpoint
from talisman.detection.mmdet.feature_cache import FeatureCache
from talisman.detection.mmdet.frozen_vit import FrozenViT
from talisman.detection.mmdet.inference import MMDetector
from talisman.detection.mmdet.training import train
from talisman.detection.protocols import Training
from talisman.support.errors import TalismanError
from tests.support import run

MODEL = "timm/vit_small_patch14_dinov2.lvd142m"


def noise(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).float()


@pytest.fixture(scope="module")
def trained(street, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    config, hardware = find_config("faster_rcnn_dinov2_192"), Hardware.choose("cpu")
    job = Training(
        config,
        street.classes,
        folder,
        folder / "model.pth",
        hardware,
        feature_cache=folder / "cache",
        epochs=3,
    )
    train(job, street.only(street.image_ids[:4]))
    return job


def test_features_are_those_of_plain_timm():
    import timm

    from talisman.support.hub import hub_file

    file = {"file": str(hub_file(MODEL, "model.safetensors"))}
    plain = timm.create_model(
        MODEL[5:], pretrained=True, pretrained_cfg_overlay=file, dynamic_img_size=True
    ).eval()
    mean, std = (255 * torch.tensor(plain.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    image = noise(1, 3, 64, 96)
    with torch.no_grad():
        tokens = plain.forward_features((F.interpolate(image, (56, 84), mode="bilinear") - mean) / std)
    expected, patches = F.layer_norm(tokens[:, 1:], [384]), FrozenViT(MODEL)(image)[1]
    torch.testing.assert_close(patches.flatten(2).mT, expected, atol=1e-3, rtol=1e-3)


def test_an_images_features_do_not_depend_on_its_batch_or_on_the_cache(tmp_path):
    backbone, image = FrozenViT(MODEL), noise(1, 3, 40, 70)
    image[..., -9:, :] = 0  # black is not padding
    alone, flipped = backbone(image)[1], backbone(image.flip(3))[1]
    backbone.cache = FeatureCache(tmp_path)
    batch = F.pad(torch.cat([image, image.flip(3)]), (0, 26, 0, 24), value=-1)
    for _ in range(2):
        assert torch.equal(backbone(batch)[1], F.pad(torch.cat([alone, flipped]), (0, 1, 0, 1)))
    with pytest.raises(TalismanError, match="normalises pixels itself"):
        backbone(image / 64 - 2)


def test_a_warm_cache_gives_the_same_model_without_the_transformer(trained, street, tmp_path, monkeypatch):
    monkeypatch.delattr(FrozenViT, "_compute")
    train(
        replace(trained, work_dir=tmp_path, output=tmp_path / "again.pth"), street.only(street.image_ids[:4])
    )
    assert (tmp_path / "again.pth").read_bytes() == trained.output.read_bytes()
    assert trained.output.stat().st_size < 10e6


def test_the_cache_is_bounded_and_survives_damage(tmp_path):
    cache, features = FeatureCache(tmp_path, most_bytes=2_000_000), noise(50_000)
    for key in range(40):
        cache.put(str(key), features)
    files = list(tmp_path.rglob("*.val"))
    assert sum(file.stat().st_size for file in files) <= 2_000_000
    cache.put("last", features)
    assert torch.equal(cache.get("last", torch.float32), features)
    for file in tmp_path.rglob("*.val"):
        file.write_bytes(file.read_bytes()[:-4] + b"rot!")
    assert cache.get("last", torch.float32) is None
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/cache.db").write_text("not a database")
    FeatureCache(tmp_path / "broken").put("a", features)
    assert FeatureCache(tmp_path / "broken").get("a", torch.float32) is None


def test_a_checkpoint_trained_on_other_frozen_weights_is_refused(trained, tmp_path):
    checkpoint = read_checkpoint(trained.output)
    checkpoint["state_dict"]["backbone.weights_digest"][0] ^= 1
    torch.save(checkpoint, tmp_path / "other.pth")
    with pytest.raises(TalismanError, match="trained on other weights"):
        MMDetector(trained.config, tmp_path / "other.pth", trained.hardware)


STOCK_MMDETECTION = """
import sys
from mmengine import Config
config = Config.fromfile(sys.argv[1])
from mmdet.apis import inference_detector, init_detector
config.model.roi_head.bbox_head.num_classes = 4
model = init_detector(config, sys.argv[2], palette="random", device="cpu")
print(inference_detector(model, sys.argv[3]).pred_instances.scores[0].item())
"""


def test_stock_mmdetection_runs_the_config_and_its_checkpoint(trained, street, tmp_path):
    path = street.paths[street.image_ids[0]]
    printed = run(tmp_path, sys.executable, "-c", STOCK_MMDETECTION, trained.config, trained.output, path)
    (ours,) = MMDetector(trained.config, trained.output, Hardware("cpu", torch.float32)).detect([path])
    assert float(printed.split()[-1]) == pytest.approx(ours.scores[0], abs=1e-3)
