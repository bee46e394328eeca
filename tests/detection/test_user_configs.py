"""A user's MMDetection config means what it says."""

import functools
import http.server
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from talisman.accel.hardware import Hardware
from talisman.detection.files import find_config
from talisman.detection.mmdet import hooks
from talisman.detection.mmdet.checkpoints import read_checkpoint, write_checkpoint
from talisman.detection.mmdet.config import forget_pretrained, read_config, set_classes
from talisman.detection.mmdet.inference import MMDetector
from talisman.detection.mmdet.loading import LoadUprightImage
from talisman.detection.mmdet.recipe import batch_scale, use_dataset
from talisman.detection.mmdet.starting import StartingWeights, load_from_file
from talisman.detection.mmdet.training import train, try_training
from talisman.detection.protocols import Training
from talisman.support.errors import TalismanError
from tests.support import CONFIG

CPU = Hardware("cpu", torch.float32)
FASTER_RCNN = "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"


def stock(name):
    import mmdet

    return Path(mmdet.__file__).parent / ".mim/configs" / name


def config_file(folder, text="", base=None):
    (folder / "mine.py").write_text(f"_base_ = {str(base or find_config(CONFIG))!r}\n{text}\n")
    return folder / "mine.py"


def untrained(path, classes):
    from mmdet.registry import MODELS
    from mmengine.model import revert_sync_batchnorm

    config = read_config(path)
    set_classes(config, classes)
    forget_pretrained(config)
    return revert_sync_batchnorm(MODELS.build(config.model)).eval(), config


@pytest.fixture
def job(street, tmp_path):
    return Training(find_config(CONFIG), street.classes, tmp_path, tmp_path / "model.pth", CPU, epochs=1)


@pytest.fixture
def two(street):
    return street.only(street.image_ids[:2])


@pytest.fixture
def steps(monkeypatch):
    """(Images, learning rate at the start) of each training step."""
    seen = []

    def record(_, runner, data_batch, **__):
        seen.append(
            (len(data_batch["inputs"]), runner.optim_wrapper.optimizer.param_groups[-1]["initial_lr"])
        )

    monkeypatch.setattr(hooks.LossWatchHook, "after_train_iter", record)
    return seen


@pytest.mark.parametrize(
    ("wrapped", "length"),
    [
        ("dict(type='RepeatDataset', times=3, dataset=coco)", 12),
        ("dict(type='ConcatDataset', datasets=[coco, coco])", 4),
        ("dict(type='RepeatDataset', times=2, dataset=dict(type='ConcatDataset', datasets=[coco, coco]))", 8),
        # An image is shown sqrt(1 / its class's share of the images) times, rounded up.
        ("dict(type='ClassBalancedDataset', oversample_thr=1.0, dataset=coco)", 1 + 2 + 2 + 2),
        (
            "dict(type='RepeatDataset', times=2, dataset="
            "dict(type='MultiImageMixDataset', dataset=coco, pipeline=[]))",
            8,
        ),
    ],
)
def test_dataset_wrappers_are_kept(wrapped, length, tmp_path):
    from talisman.support.files import write_json

    images = [
        {"img_path": "", "instances": [{"bbox_label": label} for label in labels]}
        for labels in ([], [0], [0], [1])
    ]
    write_json(tmp_path / "a.json", {"metainfo": {}, "data_list": images})
    text = "coco = dict(type='CocoDataset', ann_file='gone.json', pipeline=[])\n"
    text += f"train_dataloader = dict(_delete_=True, dataset={wrapped})"
    assert use_dataset(read_config(config_file(tmp_path, text)), tmp_path / "a.json", "ab", CPU) == length


def test_repetition_and_scaling_reach_the_training_loop(job, two, steps, tmp_path):
    text = """
train_dataloader = _base_.train_dataloader
train_dataloader.dataset = dict(type='RepeatDataset', times=3, dataset=dict(train_dataloader.dataset))
auto_scale_lr = dict(enable=True, base_batch_size=16)
"""
    train(replace(job, config=config_file(tmp_path, text), lr_scale=0.5), two)
    assert steps == [(4, pytest.approx(6e-4 / 8)), (2, pytest.approx(6e-4 / 8))]


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        ("# lr=0.02 is for 8 GPUs", 4 / 16),
        ("optim_wrapper = dict(optimizer=dict(lr=0.0025))", 1),
        ("auto_scale_lr = dict(enable=False)", 1),
        ("optim_wrapper = dict(optimizer=dict(lr=0.1))\nauto_scale_lr = dict(enable=True)", 4 / 16),
    ],
)
def test_a_stock_rate_is_scaled_and_the_users_own_only_if_they_say(text, scale, tmp_path):
    assert batch_scale(read_config(config_file(tmp_path, text, stock(FASTER_RCNN))), processes=2) == scale


def test_the_schedules_hooks_run_and_others_are_named(job, two, tmp_path, capsys):
    text = "train_cfg = dict(max_epochs=2)\ncustom_hooks = [dict(type='EMAHook', momentum=1e-9), dict(type='MyLog')]"
    train(replace(job, config=config_file(tmp_path, text), epochs=None, seconds_between_saves=0), two)
    assert "without the config's MyLog" in capsys.readouterr().err
    saved, name = read_checkpoint(tmp_path / hooks.RESUME_FILE), "roi_head.bbox_head.fc_cls.weight"
    written = read_checkpoint(job.output)["state_dict"][name]
    assert torch.equal(written, saved["state_dict"][name])  # which is the average, in MMDetection's files
    assert not torch.equal(written, saved["ema_state_dict"][f"module.{name}"])


def test_load_from_is_where_training_starts_and_classes_go_by_name(job, two, tmp_path):
    model, _ = untrained(job.config, job.classes)
    write_checkpoint(tmp_path / "theirs.pth", model, job.classes[::-1])
    train(replace(job, config=config_file(tmp_path, "load_from = 'theirs.pth'"), lr_scale=0), two)
    tuned, head = read_checkpoint(job.output)["state_dict"], model.roi_head.bbox_head
    assert torch.equal(tuned["roi_head.bbox_head.fc_reg.weight"], head.fc_reg.weight)
    assert torch.equal(tuned["roi_head.bbox_head.fc_cls.weight"], head.fc_cls.weight[[3, 2, 1, 0, 4]])


def test_load_from_must_exist_and_be_of_this_model(job, two, tmp_path):
    job = replace(job, config=config_file(tmp_path, "load_from = 'theirs.pth'"))
    with pytest.raises(TalismanError, match=r"There is no theirs\.pth"):
        train(job, two)
    torch.save({"backbone.other": torch.ones(1)}, tmp_path / "theirs.pth")
    with pytest.raises(TalismanError, match="is of another model"):
        train(job, two)


def test_load_from_may_be_an_address(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    (tmp_path / "theirs.pth").write_bytes(b"weights")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/theirs.pth"
        config = read_config(config_file(tmp_path, f"load_from = {address!r}"))
        assert load_from_file(config).read_bytes() == b"weights"
    assert load_from_file(config).read_bytes() == b"weights"  # with the server gone


@pytest.mark.parametrize(
    ("name", "layer", "rows"),
    [
        # Where the first rows of a model of two classes lie once it has three.
        (
            "yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py",
            "bbox_head.convs_pred.0",
            [*range(7), *range(8, 15)],
        ),
        ("ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py", "bbox_head.cls_convs.0.1", [0, 1, 3, 4, 5, 7]),
        ("retinanet/retinanet_r18_fpn_1x_coco.py", "bbox_head.retina_cls", [0, 1, 3, 4]),
        (FASTER_RCNN, "roi_head.bbox_head.fc_cls", [0, 1, 3]),
        (FASTER_RCNN, "roi_head.bbox_head.fc_reg", [*range(8)]),
    ],
)
def test_a_new_class_leaves_the_old_ones_weights_in_place(name, layer, rows, tmp_path):
    old, _ = untrained(stock(name), "ab")
    write_checkpoint(tmp_path / "old.pth", old, "ab")
    new, config = untrained(stock(name), "abc")
    StartingWeights(config, "abc", tmp_path / "old.pth").load_into(new)
    assert torch.equal(new.get_submodule(layer).weight[rows], old.get_submodule(layer).weight[: len(rows)])


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("centernet/centernet_r18_8xb16-crop512-140e_coco.py", None),
        ("yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py", None),
        ("ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py", None),
        ("yolox/yolox_nano_8xb8-300e_coco.py", None),
        ("rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py", "RTMDet with RTMDetInsSepBNHead.*learns from masks"),
    ],
)
def test_one_step_shows_whether_a_stock_config_can_be_trained(name, refusal, job, street, steps, tmp_path):
    write_checkpoint(tmp_path / "old.pth", untrained(stock(name), job.classes[:2])[0], job.classes[:2])
    job = replace(job, config=stock(name), start_from=tmp_path / "old.pth")
    if refusal:
        with pytest.raises(TalismanError, match=refusal):
            try_training(job, street)
    else:
        try_training(job, street)
        (found,) = MMDetector(job.config, job.start_from, CPU).detect([street.paths[street.image_ids[0]]])
        assert np.isfinite(found.xyxy).all()
    assert len(steps) == (0 if refusal else 1)
    assert not job.output.exists()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_loaders_options_hold_and_the_image_is_upright(orientation, tmp_path):
    exif, path = Image.Exif(), str(tmp_path / "a.png")
    exif[0x0112] = orientation
    Image.fromarray(np.arange(6, dtype=np.uint16).reshape(2, 3) * 13107).save(path, exif=exif)
    plain, floats, gray, unchanged = (
        LoadUprightImage(**options)({"img_path": path})["img"]
        for options in (
            {"backend_args": None},
            {"to_float32": True},
            {"color_type": "grayscale"},
            {"color_type": "unchanged"},
        )
    )
    assert (plain.dtype, floats.dtype, unchanged.dtype) == (np.uint8, np.float32, np.uint16)
    assert plain.shape == ((3, 2, 3) if orientation > 4 else (2, 3, 3))
    assert floats.tolist() == plain.tolist()
    assert gray.tolist() == plain[..., 0].tolist()
    assert np.corrcoef(gray.ravel(), unchanged.ravel())[0, 1] > 0.95  # the one is stretched to 8 bits
