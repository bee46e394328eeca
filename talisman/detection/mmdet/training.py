"""Training with MMDetection's own Runner, on a `Dataset`."""

import math
import pickle
import subprocess
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner

from talisman.accel.hardware import Hardware
from talisman.data.tables import Dataset, rows_by_image, xyxy_of
from talisman.detection.mmdet.acceleration import use_fast_layers
from talisman.detection.mmdet.checkpoints import (
    load_weights,
    read_checkpoint,
    write_checkpoint,
)
from talisman.detection.mmdet.config import (
    detector_classes,
    forget_pretrained,
    innermost,
    read_config,
    set_classes,
)
from talisman.detection.mmdet.growth import grow_classifier
from talisman.detection.mmdet.hooks import RESUME_FILE, FastTrainingHook
from talisman.detection.mmdet.ops import quietly
from talisman.detection.mmdet.stock_config import write_stock_config
from talisman.detection.protocols import Training
from talisman.support.errors import TalismanError
from talisman.support.files import write_json, write_text
from talisman.support.progress import say


def train(training: Training, dataset: Dataset) -> None:
    if not len(dataset):
        raise TalismanError("There are no labelled images to train on. Label some first.")
    _write_annotations(training, dataset)
    if training.processes == 1:
        _run(training, len(dataset))
        return
    job = training.work_dir / "job.pickle"
    job.write_bytes(pickle.dumps((training, len(dataset))))
    launch = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launch += [f"--nproc-per-node={training.processes}", "--module", __name__, str(job)]
    log, problem = training.work_dir / "launch.log", job.with_suffix(".problem")
    problem.unlink(missing_ok=True)
    with log.open("w") as launcher_errors:
        failed = subprocess.run([sys.executable, "-P", "-m", *launch], stderr=launcher_errors).returncode
    if failed:
        unexplained = f"Training on several processes failed; see {log}. Try `train.processes: 1`."
        raise TalismanError(problem.read_text() if problem.exists() else unexplained)


def _write_annotations(training: Training, dataset: Dataset) -> None:
    """In MMEngine's own annotation format. Images with no objects are kept: they teach background."""
    number = {name: index for index, name in enumerate(training.classes)}
    boxes = dataset.boxes.select(["label", "difficult", "crowd"]).to_pylist()
    instances = [
        {
            "bbox": xyxy,
            "bbox_label": number[box["label"]],
            "ignore_flag": int(box["difficult"] or box["crowd"]),
        }
        for box, xyxy in zip(boxes, xyxy_of(dataset.boxes).tolist(), strict=True)
    ]
    rows = rows_by_image(dataset.boxes)
    records = [
        {
            "img_id": index,
            "img_path": image["path"],
            "width": image["width"],
            "height": image["height"],
            "instances": [instances[row] for row in rows.get(image["image_id"], [])],
        }
        for index, image in enumerate(dataset.images.sort_by("image_id").to_pylist())
    ]
    write_json(training.work_dir / "annotations.json", {"metainfo": {}, "data_list": records})


def _use_dataset(config: Config, training: Training) -> None:
    loader = config.train_dataloader
    dataset = innermost(loader.dataset)
    pipeline = dataset["pipeline"]
    dataset.clear()
    dataset.update(
        type="BaseDetDataset",
        ann_file=str(training.work_dir / "annotations.json"),
        metainfo={"classes": tuple(training.classes)},
        pipeline=pipeline,
    )
    if loader.dataset["type"] != "MultiImageMixDataset":  # that wrapper has augmentations of its own
        loader.dataset = dataset
    loader.sampler = {"type": "DefaultSampler", "shuffle": True}
    # Workers that outlive an epoch would miss its reseeding.
    loader.persistent_workers = False
    if training.hardware.device == "cpu":
        loader.update(num_workers=0, pin_memory=False)


def _use_schedule(config: Config, training: Training, image_count: int) -> None:
    config.optim_wrapper.optimizer.lr *= training.lr_scale
    if training.epochs is not None:
        per_epoch = math.ceil(image_count / training.processes / config.train_dataloader.batch_size)
        warm_up = max(2, per_epoch * training.epochs // 10)
        config.train_cfg = {"type": "EpochBasedTrainLoop", "max_epochs": training.epochs}
        config.param_scheduler = [
            {"type": "LinearLR", "start_factor": 0.05, "by_epoch": False, "end": warm_up},
            {"type": "CosineAnnealingLR", "eta_min_ratio": 0.02, "by_epoch": False},
        ]
    if "max_epochs" not in config.train_cfg:
        raise TalismanError(f"{training.config} counts in iterations. Set `train.epochs` in params.yaml.")
    if training.hardware.device == "cuda" and training.hardware.is_half:
        config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    elif config.optim_wrapper.get("type") == "AmpOptimWrapper":
        config.optim_wrapper.type = "OptimWrapper"
        config.optim_wrapper.pop("loss_scale", None)


def _resume_point(work_dir: Path) -> str | None:
    path = work_dir / RESUME_FILE
    if not path.exists():
        return None
    try:
        read_checkpoint(path)
    except TalismanError:
        say(f"{path} is damaged, so training starts over")
        return None
    return str(path)


class _CpuRunner(Runner):
    """The stock Runner takes a GPU whenever there is one, and assumes one whenever it is distributed."""

    def setup_env(self, env_cfg: Any) -> None:
        if self.distributed:
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, _config: Any, model: Any) -> Any:
        model = revert_sync_batchnorm(model).to(memory_format=torch.channels_last)
        if self.distributed:
            return MMDistributedDataParallel(
                module=model, broadcast_buffers=False, find_unused_parameters=True
            )
        return model


def _build_runner(training: Training, image_count: int) -> Any:
    config = read_config(training.config)
    set_classes(config, training.classes)
    _use_dataset(config, training)
    _use_schedule(config, training, image_count)
    if training.start_from:
        forget_pretrained(config)
    resume_from = _resume_point(training.work_dir)
    return (_CpuRunner if training.hardware.device == "cpu" else Runner)(
        model=config.model,
        work_dir=str(training.work_dir),
        train_dataloader=config.train_dataloader,
        train_cfg=config.train_cfg,
        optim_wrapper=config.optim_wrapper,
        param_scheduler=config.get("param_scheduler"),
        # The config's own hooks and visualiser are left out: they may log to outside services.
        default_hooks={"logger": None, "checkpoint": None, "timer": None},
        custom_hooks=[
            {"type": "ResumableTrainingHook", "seconds_between_saves": training.seconds_between_saves},
            {"type": "LossWatchHook"},
        ],
        load_from=resume_from,
        resume=bool(resume_from),
        launcher="pytorch" if training.processes > 1 else "none",
        env_cfg={"dist_cfg": {"backend": "nccl"}},
        log_level="ERROR",
        default_scope="mmdet",
        randomness={"seed": training.seed},
        experiment_name="train",
    )


@quietly()
def _run(training: Training, image_count: int) -> None:
    runner = _build_runner(training, image_count)
    model = runner.model.module if runner.distributed else runner.model
    if training.start_from:
        initialize, start_from = model.init_weights, training.start_from

        def initialize_from_checkpoint() -> None:
            initialize()
            checkpoint = read_checkpoint(start_from)
            grow_classifier(
                checkpoint, model, len(detector_classes(training.config, start_from)), len(training.classes)
            )
            load_weights(model, checkpoint, start_from)

        model.init_weights = initialize_from_checkpoint
    on_cpu = training.hardware.device == "cpu"
    # On a GPU the optimiser's wrapper brings mixed precision, with the loss scaling that fp16 needs.
    use_fast_layers(model, training.hardware if on_cpu else Hardware("cuda", torch.float32))
    runner.register_hook(FastTrainingHook(training.hardware))
    runner.train()
    if is_main_process():
        write_checkpoint(training.output, model, training.classes)
        write_stock_config(training.config, training.classes, training.output.with_suffix(".py"))


if __name__ == "__main__":
    job_file = Path(sys.argv[1])
    try:
        with redirect_stderr(sys.stdout):  # progress is for the user, and the launcher's tracebacks are not
            _run(*pickle.loads(job_file.read_bytes()))
    except TalismanError as error:
        write_text(job_file.with_suffix(".problem"), str(error))
        sys.exit(1)
