"""Fitting a config's training recipe (dataset, schedule, learning rate and hooks) to one training."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmdet
from mmdet.registry import DATASETS
from mmengine import Config

from talisman.accel.hardware import Hardware
from talisman.detection.mmdet.config import type_name
from talisman.support.progress import say

# Others count iterations without end, or draw from several datasets.
_SAMPLERS = ("DefaultSampler", "ClassAwareSampler")
# A config's other hooks are left out: they may log to outside services.
_MODEL_HOOKS = ("SetEpochInfoHook", "SyncNormHook", "SyncBuffersHook")
_SCHEDULE_HOOKS = ("EMAHook", "PipelineSwitchHook", "YOLOXModeSwitchHook")
_NEEDLESS_HOOKS = ("NumClassCheckHook", "CheckInvalidLossHook")


def use_dataset(config: Config, annotations: Path, classes: Sequence[str], hardware: Hardware) -> int:
    """Put these annotations inside the config's dataset wrappers. Returns the images in an epoch."""
    loader = config.train_dataloader
    source = {"type": "BaseDetDataset", "ann_file": str(annotations), "metainfo": {"classes": tuple(classes)}}
    loader.dataset = _reading(loader.dataset, source)
    if type_name(loader.get("sampler") or {}) not in _SAMPLERS:
        loader.sampler = {"type": "DefaultSampler", "shuffle": True}
    # Workers that outlive an epoch would miss its reseeding.
    loader.persistent_workers = False
    if hardware.device == "cpu":
        loader.update(num_workers=0, pin_memory=False)
        loader.pop("prefetch_factor", None)
    return len(DATASETS.build(loader.dataset))


def _reading(dataset: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    if "datasets" in dataset:  # a concatenation shows each image once, and all of them are in `source`
        first, *others = (_reading(each, source) for each in dataset["datasets"])
        if any(other != first for other in others):
            say(
                "The config's datasets differ in pipeline or repetition. Every image is treated as in the first."
            )
        return first
    if "dataset" in dataset:
        return {**dataset, "dataset": _reading(dataset["dataset"], source)}
    return {**source, "pipeline": dataset["pipeline"]}


def use_epochs(config: Config, epochs: int, images_per_process: float) -> None:
    """Replace the config's schedule by a short warm-up and a cosine."""
    per_epoch = math.ceil(images_per_process / config.train_dataloader.batch_size)
    config.train_cfg = {"type": "EpochBasedTrainLoop", "max_epochs": epochs}
    config.param_scheduler = [
        {
            "type": "LinearLR",
            "start_factor": 0.05,
            "by_epoch": False,
            "end": max(2, per_epoch * epochs // 10),
        },
        {"type": "CosineAnnealingLR", "eta_min_ratio": 0.02, "by_epoch": False},
    ]
    hooks = config.get("custom_hooks") or []
    config.custom_hooks = [hook for hook in hooks if type_name(hook) not in _SCHEDULE_HOOKS]


def use_precision(config: Config, hardware: Hardware) -> None:
    """On a GPU the optimiser's wrapper brings the loss scaling that fp16 needs."""
    wrapper = config.optim_wrapper
    if hardware.device == "cuda" and hardware.is_half:
        wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic", dtype="float16")
    elif type_name(wrapper) == "AmpOptimWrapper":
        wrapper.type = "OptimWrapper"
        for key in ("loss_scale", "dtype", "use_fsdp"):
            wrapper.pop(key, None)


def batch_scale(config: Config, processes: int) -> float:
    """What `auto_scale_lr` multiplies the learning rate by.

    MMDetection ships its rates for 8 or more GPUs with scaling off, for a command-line flag to turn on.
    So those rates are always scaled, and one that the user wrote only if `enable` says so.
    """
    scaling = config.get("auto_scale_lr") or {}
    if not scaling.get("base_batch_size") or not (scaling.get("enable") or _has_stock_rate(config)):
        return 1.0
    return processes * config.train_dataloader.batch_size / scaling["base_batch_size"]


def _has_stock_rate(config: Config) -> bool:
    """Whether the text of the config and its bases, less MMDetection's own files, leaves the rate alone."""
    stock = [path.read_text("utf-8") for path in Path(mmdet.__file__).parent.glob(".mim/configs/**/*.py")]
    own = config.text
    for text in sorted(stock, key=len, reverse=True):
        own = own.replace(text, "")
    return not re.search(r"^[^#\n]*(\blr\W*[=:]|auto_scale_lr)", own, re.MULTILINE)


def training_hooks(config: Config) -> list[dict[str, Any]]:
    """The config's `custom_hooks` that are known to do nothing but shape the model."""
    hooks = config.get("custom_hooks") or []
    if left_out := {type_name(hook) for hook in hooks} - {*_MODEL_HOOKS, *_SCHEDULE_HOOKS, *_NEEDLESS_HOOKS}:
        say(f"Training without the config's {', '.join(sorted(left_out))}")
    return [hook for hook in hooks if type_name(hook) in (*_MODEL_HOOKS, *_SCHEDULE_HOOKS)]
