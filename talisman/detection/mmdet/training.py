"""Training with MMDetection's own Runner, on a `Dataset`."""

import pickle
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.error import URLError

import torch
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.hooks import EMAHook, Hook
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner

from talisman.data.tables import Dataset, rows_by_image, xyxy_of
from talisman.detection.mmdet.acceleration import use_fast_layers
from talisman.detection.mmdet.checkpoints import read_checkpoint, write_checkpoint
from talisman.detection.mmdet.config import read_config, sections, set_classes, type_name
from talisman.detection.mmdet.frozen_vit import cache_frozen_features
from talisman.detection.mmdet.hooks import RESUME_FILE, FastTrainingHook, FirstStepDone, OneStepHook
from talisman.detection.mmdet.ops import quietly
from talisman.detection.mmdet.recipe import (
    batch_scale,
    training_hooks,
    use_dataset,
    use_epochs,
    use_precision,
)
from talisman.detection.mmdet.starting import StartingWeights
from talisman.detection.mmdet.stock_config import write_stock_config
from talisman.detection.mmdet.threads import SpareCoresHook
from talisman.detection.protocols import Training
from talisman.support.errors import TalismanError
from talisman.support.files import write_json, write_text
from talisman.support.progress import say

_ANNOTATIONS = "annotations.json"


def train(training: Training, dataset: Dataset) -> None:
    """Write the trained model to `training.output`. An interrupted training resumes."""
    if not len(dataset):
        raise TalismanError("There are no labelled images to train on. Label some first.")
    _write_annotations(training, dataset)
    if training.processes == 1:
        _run(training)
        return
    job = training.work_dir / "job.pickle"
    job.write_bytes(pickle.dumps(training))
    launch = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launch += [f"--nproc-per-node={training.processes}", "--module", __name__, str(job)]
    log, problem = training.work_dir / "launch.log", job.with_suffix(".problem")
    problem.unlink(missing_ok=True)
    with log.open("w") as launcher_errors:
        failed = subprocess.run([sys.executable, "-P", "-m", *launch], stderr=launcher_errors).returncode
    if failed:
        unexplained = f"Training on several processes failed; see {log}. Try `train.processes: 1`."
        raise TalismanError(problem.read_text() if problem.exists() else unexplained)


def try_training(training: Training, dataset: Dataset) -> None:
    """Take one real step on two of the images, and keep nothing. Raises if the config cannot be trained."""
    with_objects = dataset.objects["image_id"].unique()[:2].to_pylist()
    few = dataset.only(with_objects or dataset.image_ids[:2])
    if not len(few):
        raise TalismanError("There are no labelled images to train on. Label some first.")
    with tempfile.TemporaryDirectory() as folder, suppress(FirstStepDone):
        trial = replace(training, work_dir=Path(folder), output=Path(folder) / "model.pth", processes=1)
        _write_annotations(trial, few)
        _run(trial, OneStepHook())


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
    rows, new = rows_by_image(dataset.boxes), set(training.new_images)
    records = [
        {
            "img_id": index,
            "img_path": image["path"],
            "width": image["width"],
            "height": image["height"],
            "instances": [instances[row] for row in rows.get(image["image_id"], [])],
        }
        for index, image in enumerate(dataset.images.sort_by("image_id").to_pylist())
        for _ in range(training.repeat_new if image["image_id"] in new else 1)
    ]
    write_json(training.work_dir / _ANNOTATIONS, {"metainfo": {}, "data_list": records})


def _fit_config(config: Config, training: Training) -> None:
    set_classes(config, training.classes)
    image_count = use_dataset(config, training.work_dir / _ANNOTATIONS, training.classes, training.hardware)
    if image_count < training.processes * config.train_dataloader.batch_size:
        for part in sections(config.train_dataloader):
            part.pop("drop_last", None)  # or there would be no batch at all
    if training.epochs is not None:
        use_epochs(config, training.epochs, image_count / training.processes)
    if "max_epochs" not in config.train_cfg:
        raise TalismanError(f"{training.config} counts in iterations. Set `train.epochs` in params.yaml.")
    if (scale := batch_scale(config, training.processes)) != 1:
        batch = config.auto_scale_lr.base_batch_size
        say(f"The config's learning rate is for batches of {batch}, so it is multiplied by {scale:.3g}")
    config.optim_wrapper.optimizer.lr *= training.lr_scale * scale
    use_precision(config, training.hardware)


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


class _GpuRunner(Runner):
    """The distributed wrapper lays out its gradients as the weights lie when it is made."""

    def wrap_model(self, _config: Any, model: Any) -> Any:
        # A batch with no object, or none on some level, leaves parts of a detector unused.
        wrapper = {"broadcast_buffers": False, "find_unused_parameters": True}
        return super().wrap_model(wrapper, model.to(memory_format=torch.channels_last))


def _build_runner(config: Config, training: Training) -> Any:
    resume_from = _resume_point(training.work_dir)
    return (_CpuRunner if training.hardware.device == "cpu" else _GpuRunner)(
        model=config.model,
        work_dir=str(training.work_dir),
        train_dataloader=config.train_dataloader,
        train_cfg=config.train_cfg,
        optim_wrapper=config.optim_wrapper,
        param_scheduler=config.get("param_scheduler"),
        # The config's default hooks and visualiser are left out: they may log to outside services.
        default_hooks={"logger": None, "checkpoint": None, "timer": None},
        custom_hooks=[
            *training_hooks(config),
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
def _run(training: Training, *hooks: Hook) -> None:
    threads, spare_cores = torch.get_num_threads(), SpareCoresHook()
    config, runner = read_config(training.config), None
    try:
        if training.hardware.device == "cpu" and threads > 1:
            spare_cores.take_first_look()
            hooks = (*hooks, spare_cores)
        _fit_config(config, training)
        start = StartingWeights(config, training.classes, training.start_from)
        runner = _build_runner(config, training)
        model = _prepare_model(runner, training, start)
        for hook in (FastTrainingHook(training.hardware), *hooks):
            runner.register_hook(hook)
        runner.train()
    except URLError as error:
        raise TalismanError(
            f"{training.config} starts from weights that cannot be downloaded: {error.reason}. Fetch them "
            "elsewhere, and name the file in the config's `init_cfg` or `load_from`."
        ) from error
    except (TalismanError, FirstStepDone, OSError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # a config is a program, and can fail in any way
        if runner and runner.iter:  # it can be trained, so the fault lies elsewhere
            raise
        raise _untrainable(config, error) from error
    finally:
        torch.set_num_threads(threads)
    if is_main_process():
        averaged = [hook.ema_model.module for hook in runner.hooks if isinstance(hook, EMAHook)]
        write_checkpoint(training.output, averaged[0] if averaged else model, training.classes)
        write_stock_config(training.config, training.classes, training.output.with_suffix(".py"))


def _prepare_model(runner: Any, training: Training, start: StartingWeights) -> Any:
    model = runner.model.module if runner.distributed else runner.model
    initialize = model.init_weights

    def initialize_and_load() -> None:
        initialize()
        start.load_into(model)

    model.init_weights = initialize_and_load
    cache_frozen_features(model, training.feature_cache or training.work_dir / "features")
    use_fast_layers(model, training.hardware)
    return model


def _untrainable(config: Config, error: Exception) -> TalismanError:
    heads = [
        type_name(part)
        for name, part in config.model.items()
        if name.endswith("head") and isinstance(part, dict)
    ]
    model = type_name(config.model) + (f" with {' and '.join(heads)}" if heads else "")
    cause = " ".join(str(error).split())[:300]
    if "mask" in cause.lower():
        return TalismanError(
            f"{config.filename} ({model}) learns from masks, and labels are boxes. Use another config."
        )
    return TalismanError(
        f"{config.filename} ({model}) cannot be trained: its first step fails with {type(error).__name__}: {cause}. "
        "Correct the config, or use another."
    )


if __name__ == "__main__":
    job_file = Path(sys.argv[1])
    try:
        with redirect_stderr(sys.stdout):  # progress is for the user, and the launcher's tracebacks are not
            _run(pickle.loads(job_file.read_bytes()))
    except TalismanError as error:
        write_text(job_file.with_suffix(".problem"), str(error))
        sys.exit(1)
