"""Train the detector on everything labelled so far."""

import shutil
from pathlib import Path

from talisman.data.tables import Dataset
from talisman.detection.files import DetectorFiles
from talisman.support.files import digest_file, digest_values, read_json
from talisman.support.progress import say
from talisman.workspace.catalog import Catalog
from talisman.workspace.fleet_data import fleet_labels
from talisman.workspace.layout import Step, Workspace
from talisman.workspace.models import detector_config, given_checkpoint


def run(workspace: Workspace, step: Step) -> None:
    (_train_fleet if workspace.is_fleet else _train_study)(workspace, step)


def _train_study(workspace: Workspace, step: Step) -> None:
    folder, classes = workspace.run(step), read_json(workspace.data / "classes.json")
    continues = workspace.settings.retrain.start == "previous" and step.round > 0
    start_from = workspace.run(step.previous) / "model.pth" if continues else given_checkpoint(workspace)
    dataset = Catalog(workspace).read(folder / "labeled")
    _train(workspace, dataset, classes, start_from, continues, folder / "model.pth", step.seed)


def _train_fleet(workspace: Workspace, step: Step) -> None:
    """Always from the model that was brought, so that the result depends on the labels alone."""
    folder, given = workspace.run(step) / "model", given_checkpoint(workspace)
    returned = Catalog(workspace).read(workspace.snapshot / "labels")
    dataset, _ = fleet_labels(workspace, returned)
    if not dataset.classes or (given and not len(returned)):
        say("No boxes have come back yet, so there is nothing to train on")
        folder.mkdir(parents=True, exist_ok=True)
        return
    start_from = given if workspace.settings.retrain.start == "previous" else None
    _train(workspace, dataset, dataset.classes, start_from, bool(start_from), folder / "model.pth", step.seed)


def _train(
    workspace: Workspace,
    dataset: Dataset,
    classes: list[str],
    start_from: Path | None,
    continues: bool,
    output: Path,
    seed: int,
) -> None:
    from talisman.accel.hardware import Hardware
    from talisman.detection.mmdet.config import detector_classes
    from talisman.detection.mmdet.training import Training, train

    settings, config = workspace.settings, detector_config(workspace)
    hardware = Hardware.choose(settings.device, settings.precision)
    schedule = settings.retrain if continues else settings.train
    if start_from:
        classes = list(dict.fromkeys([*detector_classes(config, start_from), *classes]))
    inputs = digest_values(
        [(workspace.fingerprints / name).read_text() for name in ("train", "detector")],
        [
            sorted(dataset.image_ids),
            dataset.boxes.to_pydict(),
            classes,
            seed,
            start_from and digest_file(start_from),
        ],
        [schedule.model_dump(), settings.train.processes, hardware],
    )
    # DVC deletes a stage's outs before it runs, so what a rerun resumes from lives outside them.
    attempts = workspace.cache / "training" / digest_values(output.relative_to(workspace.root))
    for stale in set(attempts.glob("*")) - {attempts / inputs}:
        shutil.rmtree(stale)
    say(f"Training on {len(dataset):,} images, {'from ' + str(start_from) if start_from else 'from scratch'}")
    train(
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
        ),
        dataset,
    )
    DetectorFiles(config, output).save_config()
    shutil.rmtree(attempts)
