"""What Talisman adds to MMDetection's training loop."""

import math
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import Hook

from talisman.accel.hardware import Hardware
from talisman.detection.mmdet.acceleration import speed_up_frozen_stages, step_in_place
from talisman.support.errors import TalismanError
from talisman.support.files import replacing
from talisman.support.progress import say

RESUME_FILE = "resume.pth"


@HOOKS.register_module()
class ResumableTrainingHook(Hook):
    """Saves between epochs, such that a resumed run ends with the weights of an undisturbed one."""

    priority = "VERY_LOW"  # after the schedulers have stepped

    def __init__(self, seconds_between_saves: float) -> None:
        self._seconds_between_saves = seconds_between_saves
        self._last_save = time.monotonic()

    def before_train_epoch(self, runner: Any) -> None:
        seed = np.random.SeedSequence([runner.seed, runner.epoch, runner.rank]).generate_state(1)[0]
        for reseed in (random.seed, np.random.seed, torch.manual_seed):
            reseed(int(seed))

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["message_hub"] = {"log_scalars": {}, "runtime_info": {}, "resumed_keys": {}}

    def after_train_epoch(self, runner: Any) -> None:
        if is_main_process() and time.monotonic() - self._last_save >= self._seconds_between_saves:
            with replacing(Path(runner.work_dir) / RESUME_FILE) as scratch:
                runner.save_checkpoint(str(scratch.parent), scratch.name)
            self._last_save = time.monotonic()


class FastTrainingHook(Hook):
    """The speed-ups that have to wait for the weights and the optimiser."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware

    def before_train(self, runner: Any) -> None:
        speed_up_frozen_stages(getattr(runner.model, "module", runner.model), self._hardware)
        optimizer = runner.optim_wrapper.optimizer
        if self._hardware.device == "cpu" and optimizer.defaults.get("fused"):
            step_in_place(optimizer)


class FirstStepDone(Exception):
    """Ends a training that was only a trial."""


class OneStepHook(Hook):
    """Stops after one step, once the other hooks have seen it."""

    priority = "LOWEST"

    def after_train_iter(self, *_: Any, **__: Any) -> None:
        raise FirstStepDone


@HOOKS.register_module()
class LossWatchHook(Hook):
    """Shows progress, and stops once the loss is no longer a number."""

    def __init__(self) -> None:
        self._losses: list[float] = []
        self._last_line = time.monotonic()

    def before_train(self, runner: Any) -> None:
        if runner.epoch and is_main_process():
            say(f"Resuming training after epoch {runner.epoch}")

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._losses.append(float(outputs["loss"].detach()))
        if not math.isfinite(self._losses[-1]):
            raise TalismanError(
                f"The training loss became {self._losses[-1]} in epoch {runner.epoch + 1}. "
                "Lower `train.lr_scale` or `retrain.lr_scale` in params.yaml."
            )
        if time.monotonic() - self._last_line >= 10 and is_main_process():
            done = (runner.iter + 1) / runner.max_iters
            say(
                f"Training: epoch {runner.epoch + 1} of {runner.max_epochs}, {done:.0%}, "
                f"loss {np.mean(self._losses):.3f}"
            )
            self._losses, self._last_line = [], time.monotonic()
