from dataclasses import replace

import pytest
import torch

from talisman.accel.hardware import Hardware
from talisman.detection.files import DetectorFiles, find_config
from talisman.detection.mmdet import hooks
from talisman.detection.mmdet.checkpoints import read_checkpoint
from talisman.detection.mmdet.training import train
from talisman.detection.protocols import Training
from talisman.evaluation.average_precision import score_detections
from talisman.support.errors import TalismanError
from tests.support import CONFIG


@pytest.fixture
def job(street, tmp_path):
    return Training(
        find_config(CONFIG),
        street.classes,
        tmp_path / "work",
        tmp_path / "model.pth",
        Hardware.choose("cpu"),
        epochs=3,
        seconds_between_saves=0,
    )


@pytest.fixture
def few(street):
    return street.only(street.image_ids[:8])


def test_the_detector_learns(detector_files, street):
    unseen = street.only(street.image_ids[100:])
    assert (
        score_detections(unseen, detector_files.detect(unseen.paths, "cpu", "auto"), [], "area")["map"] > 0.2
    )


@pytest.mark.parametrize("damaged", [False, True])
def test_interrupted_training_ends_with_the_same_weights(damaged, job, few, tmp_path, monkeypatch, capsys):
    undisturbed = replace(
        job, work_dir=tmp_path / "other", output=tmp_path / "other.pth", seconds_between_saves=999
    )
    train(undisturbed, few)

    def interrupt(_hook, runner, **_):
        if runner.iter == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(hooks.LossWatchHook, "after_train_iter", interrupt)
        train(job, few)
    assert not job.output.exists()
    if damaged:
        (job.work_dir / hooks.RESUME_FILE).write_bytes(b"PK")
    train(job, few)
    assert ("starts over" if damaged else "Resuming training after epoch 1") in capsys.readouterr().err
    assert job.output.read_bytes() == undisturbed.output.read_bytes()


def test_the_speed_ups_leave_the_trained_weights_as_they_were(job, few, tmp_path, monkeypatch):
    job = replace(job, hardware=Hardware.choose("cpu", "fp32"), epochs=1, seconds_between_saves=999)
    train(job, few)
    monkeypatch.setattr(hooks.FastTrainingHook, "before_train", lambda *_: None)
    train(replace(job, output=tmp_path / "plain.pth"), few)
    fast, plain = (read_checkpoint(path)["state_dict"] for path in (job.output, tmp_path / "plain.pth"))
    assert fast.keys() == plain.keys()
    for name in fast:  # two steps move a weight by about 6e-4
        assert (fast[name] - plain[name]).abs().float().mean() < 2e-5, name


def test_images_with_no_objects_are_trained_on(job, few, monkeypatch):
    seen = []
    monkeypatch.setattr(
        hooks.LossWatchHook,
        "after_train_iter",
        lambda _, runner, data_batch, **__: seen.extend(data_batch["data_samples"]),
    )
    train(replace(job, epochs=1), few.with_boxes(few.boxes[:1]))
    assert sorted(len(sample.gt_instances) for sample in seen) == [0] * 7 + [1]


def test_a_loss_that_goes_nan_stops_training_and_leaves_no_model(job, few):
    with pytest.raises(TalismanError, match=r"loss became .*lr_scale"):
        train(replace(job, lr_scale=1e12), few)
    assert not job.output.exists()


def test_the_papers_config_trains(job, few):
    config = find_config("faster_rcnn_r50_bdd100k")
    train(replace(job, config=config, epochs=1, seconds_between_saves=999), few.only(few.image_ids[:1]))
    assert read_checkpoint(job.output)["state_dict"]["roi_head.bbox_head.fc_cls.weight"].shape == (5, 1024)


def test_two_processes_share_the_work(job, few):
    train(replace(job, processes=2, epochs=2), few)
    assert read_checkpoint(job.work_dir / hooks.RESUME_FILE)["meta"]["iter"] == 2  # one process would take 4
    assert DetectorFiles(job.config, job.output).classes() == job.classes


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_mixed_precision_on_a_gpu_learns(job, street):
    train(replace(job, hardware=Hardware.choose("cuda"), epochs=4), street)
    found = DetectorFiles(job.config, job.output).detect(street.paths, "cuda", "auto")
    assert score_detections(street, found, [], "area")["map"] > 0.2


def test_new_images_are_repeated(job, few, monkeypatch):
    seen = []
    monkeypatch.setattr(
        hooks.LossWatchHook,
        "after_train_iter",
        lambda _, runner, data_batch, **__: seen.extend(each.img_path for each in data_batch["data_samples"]),
    )
    old, new = few.image_ids[:2]
    train(replace(job, epochs=1, new_images=[new], repeat_new=3), few.only([old, new]))
    assert sorted(seen) == sorted([few.paths[old], *[few.paths[new]] * 3])
