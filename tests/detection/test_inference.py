from pathlib import Path

import numpy as np
import pytest
import torch

from talisman.accel.hardware import Hardware
from talisman.data.tables import xyxy_of
from talisman.detection.files import DetectorFiles, find_config
from talisman.detection.mmdet.checkpoints import read_checkpoint, write_checkpoint
from talisman.detection.mmdet.config import forget_pretrained, read_config, set_classes
from talisman.detection.mmdet.inference import MMDetector
from talisman.detection.mmdet.training import train
from talisman.detection.protocols import Training
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import EmbeddingSpec
from talisman.selection.similarity import unit
from talisman.support.errors import TalismanError


def stock_model(config_path, classes, checkpoint=None):
    from mmdet.registry import MODELS
    from mmengine.model import revert_sync_batchnorm

    config = read_config(config_path)
    set_classes(config, classes)
    if checkpoint or "r50_voc" not in config_path.name:
        forget_pretrained(config)
    torch.manual_seed(0)
    model = revert_sync_batchnorm(MODELS.build(config.model))
    model.init_weights()
    if checkpoint:
        model.load_state_dict(read_checkpoint(checkpoint)["state_dict"])
    return model.eval(), config


@torch.no_grad()
def stock_features(model, config, path, boxes):
    """By MMDetection's own modules and image reader, in plain fp32."""
    from mmcv.transforms import Compose
    from mmdet.structures.bbox import bbox2roi

    packed = Compose([{"type": "LoadImageFromFile"}, *config.test_dataloader.dataset.pipeline[1:]])(
        {"img_path": path}
    )
    batch = model.data_preprocessor({"inputs": [packed["inputs"]], "data_samples": [packed["data_samples"]]})
    rois = bbox2roi([torch.tensor(boxes) * torch.tensor(packed["data_samples"].scale_factor).repeat(2)])
    extractor, head = model.roi_head.bbox_roi_extractor, model.roi_head.bbox_head
    for layer in extractor.roi_layers:
        layer.use_torchvision = True
    features = extractor(model.extract_feat(batch["inputs"])[: extractor.num_inputs], rois).flatten(1)
    for layer in head.shared_fcs:
        features = layer(features).relu()
    return features.numpy()


@pytest.mark.parametrize("which", ["trained", "r50"])
def test_fast_features_agree_with_stock_fp32(which, hardware, detector_files, street, tmp_path):
    files = detector_files
    if which == "r50":
        files = DetectorFiles(find_config("faster_rcnn_r50_voc"), tmp_path / "r50.pth")
        write_checkpoint(files.checkpoint, stock_model(files.config, street.classes)[0], street.classes)
    path = street.paths[street.image_ids[0]]
    (proposals,) = MMDetector(files.config, files.checkpoint, hardware).propose([path])
    expected = stock_features(
        *stock_model(files.config, street.classes, files.checkpoint), path, proposals.xyxy
    )
    assert len(expected) > 20
    assert (unit(proposals.features) * unit(expected)).sum(axis=1).min() >= 0.99


def test_half_precision_leaves_box_corners_exact(hardware, detector_files, street):
    detector, seen = MMDetector(detector_files.config, detector_files.checkpoint, hardware), []
    layer = detector.model.roi_head.bbox_roi_extractor.roi_layers[0]
    layer.register_forward_pre_hook(lambda _, given: seen.append(given[1]))
    list(detector.describe([street.paths[street.image_ids[0]]], [np.array([[230.1, 10.1, 250.1, 30.1]])]))
    assert seen[0][0, 1].item() == pytest.approx(230.1 * 192 / 256, abs=1e-4)


SMALL_IMAGES = """
train_dataloader, test_dataloader = _base_.train_dataloader, _base_.test_dataloader
_parts = [train_dataloader, test_dataloader]
for _part in _parts:
    if isinstance(_part, dict):
        _part.update({key: (128, 128) for key in ("scale", "img_scale", "size", "crop_size") if key in _part})
        _part.update({"scales": [(128, 128)]} if "scales" in _part else {})
        _parts.extend(_part.values())
    elif isinstance(_part, list):
        _parts.extend(_part)
"""
STOCK = {
    "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py": True,
    "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py": True,
    "retinanet/retinanet_r18_fpn_1x_coco.py": False,
    "rtmdet/rtmdet_tiny_8xb32-300e_coco.py": False,
    "detr/detr_r18_8xb2-500e_coco.py": False,
}


@pytest.mark.parametrize(("name", "has_features"), STOCK.items())
def test_a_stock_config_supplies_regions_and_fine_tunes(name, has_features, street, tmp_path):
    import mmdet

    config, stock = tmp_path / "small.py", Path(mmdet.__file__).parent / ".mim/configs" / name
    config.write_text(f"_base_ = {str(stock)!r}\n{SMALL_IMAGES}")
    files, one = DetectorFiles(config, tmp_path / "stock.pth"), street.only(street.image_ids[:1])
    model, _ = stock_model(config, range(80))
    for key, tensor in model.state_dict().items():
        if "running_" in key:  # untrained norms do nothing, and so would hide a wrong folding
            tensor += torch.rand_like(tensor) / 4
        elif "rtm_reg" in key and "bias" in key:  # untrained, its boxes have no area
            tensor += 2
    torch.save(model.state_dict(), files.checkpoint)  # no class names: those come from the config's dataset
    assert files.classes()[:2] == ["person", "bicycle"]

    with torch.no_grad():
        pixels, fast = (
            torch.randn(1, 3, 64, 96),
            MMDetector(config, files.checkpoint, Hardware("cpu", torch.float32)).model,
        )
        outputs = [each.extract_feat(pixels) for each in (fast, model)]
        if "rtmdet" in name:  # whose levels share convolutions but not norms
            outputs = [
                each.bbox_head(features) for each, features in zip((fast, model), outputs, strict=True)
            ]
        torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)

    stored = Embeddings(EmbeddingSpec("dinov2", files, "detector"), tmp_path).read(
        one.images, ["boxes", "count"]
    )
    assert stored.count[0] > 1
    assert -0.01 <= stored.boxes.min() < stored.boxes.max() <= 1.01

    own = Embeddings(EmbeddingSpec("detector", files), tmp_path)
    if has_features:
        assert own.of_boxes(one).shape == (len(xyxy_of(one.boxes)), 1024)
    else:
        with pytest.raises(TalismanError, match="not a two-stage detector"):
            own.of_boxes(one)

    classes = [*files.classes(), "pedestrian"]
    hardware = Hardware.choose("cpu")
    train(
        Training(config, classes, tmp_path, tmp_path / "tuned.pth", hardware, 0, files.checkpoint, 1, 0.01),
        one,
    )
    assert DetectorFiles(config, tmp_path / "tuned.pth").classes() == classes


def test_an_image_with_no_proposals_is_stored_and_matches_nothing(detector_files, street, tmp_path):
    config = tmp_path / "blind.py"
    config.write_text(
        f"_base_ = {str(detector_files.config)!r}\nmodel = dict(test_cfg=dict(rpn=dict(min_bbox_size=9999)))\n"
    )
    vectors = Embeddings(
        EmbeddingSpec("detector", DetectorFiles(config, detector_files.checkpoint)), tmp_path
    )
    stored = vectors.read(street.only(street.image_ids[:2]).images, ["vectors", "count"])
    assert stored.count.tolist() == [0, 0]
    assert not np.any(stored.vectors)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_for_an_absent_gpu_is_an_error():
    with pytest.raises(TalismanError, match="sees no GPU"):
        Hardware.choose("cuda")
