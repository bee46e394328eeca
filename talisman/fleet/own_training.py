"""Retraining by the team's own command: labels go out as files, and the new model comes back as predictions."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import pyarrow as pa

from talisman.annotations.exports import unused_folder, write_export
from talisman.annotations.handout import Handout, Item
from talisman.data.tables import Dataset, distinct
from talisman.detection.predictions.reading import read_predictions
from talisman.detection.predictions.table import Predictions
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.tables import boxes_by_image
from talisman.fleet.own_predictions import options_as_settings
from talisman.media.drawing import plain_copy
from talisman.media.images import UnreadableImageError
from talisman.media.walking import EXPORT_MARK
from talisman.support.errors import TalismanError
from talisman.support.files import digest, is_url, write_text
from talisman.support.progress import say, track
from talisman.workspace.catalog import Catalog


class _LinkedHandout(Handout):
    """An inbox may be too large to copy. An image that any tool reads as it is gets a link instead."""

    def copy_images(self, folder: Path) -> Iterator[Item]:
        folder.mkdir(parents=True, exist_ok=True)
        for item in track(self.items(), "Linking images", self.images.num_rows):
            try:
                content = plain_copy(item.path)
            except UnreadableImageError:  # it has left the inbox since the scan
                continue
            if digest(content) == item.image_id and not is_url(item.path):
                (folder / item.name).symlink_to(item.path)
            else:
                (folder / item.name).write_bytes(content)
            yield item


def train_by_command(workspace: FleetLayout, dataset: Dataset, holdout: Dataset) -> None:
    """Write `workspace.new_model`. What the command leaves in its own folder is never deleted."""
    classes, catalog = list(dict.fromkeys([*workspace.model_classes(), *dataset.classes])), Catalog(workspace)
    waiting = (catalog.read_images(workspace.snapshot / f"{name}.parquet") for name in ("pool", "pending"))
    images = distinct(holdout.images, *waiting)
    with _exported(workspace, dataset, images, classes) as (labeled, unlabeled):
        out = unused_folder(workspace.root / "trained" / str(date.today()))
        write_text(out / ".gitignore", "*\n")
        (out / EXPORT_MARK).touch()  # so that no scan takes the command's plots for new images
        say(f"Running `own_training.command` on {len(dataset):,} labelled images, into {out}")
        _run(workspace, TALISMAN_DATASET=labeled, TALISMAN_PREDICT=unlabeled, TALISMAN_OUT=out)
        with options_as_settings():
            predictions = _read_back(workspace, out, unlabeled, images, classes)
    predictions.save(workspace.new_model, folder=str(out.relative_to(workspace.root)))


@contextmanager
def _exported(
    workspace: FleetLayout, dataset: Dataset, images: pa.Table, classes: list[str]
) -> Iterator[tuple[Path, Path]]:
    """Folders with the dataset to train on and the images to predict, for as long as the command needs them."""
    form, scratch = workspace.settings.own_training.format, workspace.cache / "own-training"
    labeled, unlabeled = scratch / "dataset", scratch / "to-predict"
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
    try:
        boxes, to_predict = boxes_by_image(dataset.boxes), _LinkedHandout(images, classes, {})
        write_export(Handout(dataset.images, classes, boxes, is_labeled=True), form, labeled)
        if form == "coco":  # whose results refer to an annotation file
            write_export(to_predict, form, unlabeled)
        else:
            list(to_predict.copy_images(unlabeled / "images"))
        yield labeled, unlabeled
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _run(workspace: FleetLayout, **folders: Path) -> None:
    environment = {**os.environ, **{name: str(folder) for name, folder in folders.items()}}
    command = str(workspace.settings.own_training.command)
    done = subprocess.run(command, shell=True, cwd=workspace.root, env=environment, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise TalismanError(
            f"`own_training.command` failed with status {done.returncode}; its output is above. "
            "Correct it, and run again. The model in use stays in use."
        )


def _read_back(
    workspace: FleetLayout, out: Path, unlabeled: Path, images: pa.Table, classes: list[str]
) -> Predictions:
    """The command was given just these images, so one with no prediction is empty."""
    path = next(filter(Path.exists, [out / "predictions", out / "predictions.json"]), None)
    if not path:
        raise TalismanError(
            f"`own_training.command` left no predictions in {out}. Have it run the new model on "
            "$TALISMAN_PREDICT/images, and write to $TALISMAN_OUT/predictions or predictions.json."
        )
    annotations = unlabeled / "annotations.json"
    reading = read_predictions(
        path,
        images,
        classes=classes,
        first_class_id=workspace.settings.predictions.first_class_id,
        annotations=annotations if annotations.exists() else None,
        ran_on=[file.stem for file in (unlabeled / "images").iterdir()],
    )
    say(f"The new model found {reading.detections.num_rows:,} boxes in {len(reading.seen):,} images")
    for note in reading.notes:
        say(f"  {note}")
    return reading
