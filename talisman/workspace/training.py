"""A workspace's `train` step, which resumes where it was stopped."""

import shutil

from talisman.detection.protocols import TRAINERS, Training
from talisman.support.files import digest_file, digest_values
from talisman.support.progress import say
from talisman.workspace.layout import Step, Workspace


def train(workspace: Workspace, step: Step) -> None:
    if not (training_set := workspace.training_set(step)):
        return
    from talisman.accel.hardware import Hardware

    dataset, classes, start_from, is_retraining, output, new_images = training_set
    settings, config, seed = workspace.settings, workspace.detector_config, step.seed
    hardware = Hardware.choose(settings.device, settings.precision)
    schedule = settings.retrain if is_retraining else settings.train
    # Repeating every image would only multiply the epochs.
    repeat_new = 1 if set(new_images).issuperset(dataset.image_ids) else settings.retrain.repeat_new
    if start_from:
        classes = list(dict.fromkeys([*workspace.detector(start_from).classes(), *classes]))
    inputs = digest_values(
        [(workspace.fingerprints / name).read_text() for name in ("train", "detector")],
        [
            sorted(dataset.image_ids),
            dataset.boxes.to_pydict(),
            classes,
            seed,
            start_from and digest_file(start_from),
        ],
        [schedule.model_dump(), settings.train.processes, hardware, sorted(new_images), repeat_new],
    )
    # DVC deletes a stage's outs before it runs, so what a rerun resumes from lives outside them.
    attempts = workspace.cache / "training" / digest_values(output.relative_to(workspace.root))
    for stale in set(attempts.glob("*")) - {attempts / inputs}:
        shutil.rmtree(stale)
    for folder in (attempts / inputs, output.parent):
        folder.mkdir(parents=True, exist_ok=True)
    say(f"Training on {len(dataset):,} images, {'from ' + str(start_from) if start_from else 'from scratch'}")
    TRAINERS[settings.detector.backend](
        Training(
            config,
            classes,
            attempts / inputs,
            output,
            hardware,
            seed,
            start_from,
            schedule.epochs,
            schedule.lr_scale,
            settings.train.processes,
            new_images=new_images,
            repeat_new=repeat_new,
            feature_cache=workspace.feature_cache,
        ),
        dataset,
    )
    shutil.rmtree(attempts)
