"""What a fleet hands out: a batch to be labelled, or everything that has been."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.annotations.export_record import ExportRecord
from talisman.annotations.exports import check_format, unused_folder
from talisman.annotations.handout import Handout
from talisman.data.tables import XYXY, rows_of
from talisman.evaluation.comparison import FOUND_SCORE
from talisman.fleet.labeling.past_names import inbox_files
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.tables import boxes_by_image, images_in, labeled_dataset
from talisman.fleet.ledger.transactions import open_ledger
from talisman.reporting.exporting import Exported, export
from talisman.support.errors import TalismanError, unknown
from talisman.support.progress import say


def team_classes(workspace: FleetLayout) -> list[str]:
    """All that are known: the model's, the datasets', the query's, the labels', and those that people listed."""
    with open_ledger(workspace.ledger) as ledger:
        known = [name for batch in ledger.batches()[-1:] for name in batch.classes]
        known += labeled_dataset(ledger).classes
    return list(dict.fromkeys([*known, *ExportRecord(workspace.root).classes()]))


def knows_team_classes(workspace: FleetLayout) -> bool:
    """Whether anything but the query has named classes."""
    settings = workspace.settings
    with open_ledger(workspace.ledger) as ledger:
        has_labels = bool(ledger.counts()["labeled"])
    sources = (
        settings.labeled,
        settings.holdout,
        settings.detector.checkpoint,
        settings.predictions.location,
    )
    return has_labels or any(sources) or bool(ExportRecord(workspace.root).classes())


def export_batch(
    workspace: FleetLayout,
    batch: str | None,
    form: str,
    folder: Path | None,
    prelabels: bool = False,
    accepted_only: bool = False,
) -> Exported:
    """Write the batch's pending images for a labelling tool. By default the batch is the newest."""
    check_format(form, prelabels)
    with open_ledger(workspace.ledger) as ledger:
        batches = [each.id for each in ledger.batches()]
        if not batches:
            raise TalismanError("There is no batch yet. Run `talisman nightly` first.")
        batch = Path(batch).name if batch else batches[-1]
        if batch not in batches:
            raise unknown("batch", batch, batches)
        image_ids = {pick.image_id for pick in ledger.picks(batch)}
        image_ids &= set(ledger.accepted()) if accepted_only else image_ids
    usual = workspace.root / "exports" / batch / form
    folder = folder or (unused_folder(usual) if accepted_only else usual)
    return export(pending_handout(workspace, image_ids, prelabels), form, folder)


def export_labeled(workspace: FleetLayout, form: str, folder: Path | None) -> Exported:
    """Write the labels in force, with their images: what the fleet itself would train on."""
    check_format(form, with_boxes=True)
    with open_ledger(workspace.ledger) as ledger:
        dataset = labeled_dataset(ledger)
        partial = [label.missing for label in ledger.labels().values() if label.missing]
    lacking = ", ".join(sorted(set().union(*partial)))
    notes = [f"Left out {len(partial):,} images that no one has looked at for {lacking}."] if partial else []
    if not len(dataset):
        raise TalismanError(" ".join(["There are no labels to export yet. Import some first.", *notes]))
    handout = Handout(dataset.images, team_classes(workspace), boxes_by_image(dataset.boxes), is_labeled=True)
    folder = folder or unused_folder(workspace.root / "exports" / "labeled" / form)
    return export(_named(workspace, handout), form, folder, *notes)


def pending_handout(workspace: FleetLayout, image_ids: Collection[str], prelabels: bool) -> Handout:
    """Those of the images that are pending. Where a person has said where the object is, that is the hint."""
    with open_ledger(workspace.ledger) as ledger:
        images, trained = rows_of(images_in(ledger, ["pending"]), image_ids), ledger.latest_model()
        picks = {pick.image_id: pick.model_dump() for pick in ledger.picks() if pick.image_id in image_ids}
        for image_id, region in ledger.accepted().items():
            if region and image_id in picks:
                picks[image_id].update(zip(XYXY, region, strict=True))
    boxes = {}
    if prelabels:
        model_file = workspace.model_file(trained.path if trained else None)
        boxes = boxes_by_image(_model_boxes(workspace, model_file, images))
        with open_ledger(workspace.ledger, write=True) as ledger:
            ledger.add_prelabels(boxes)
    named = (box["label"] for each in boxes.values() for box in each)
    classes = list(dict.fromkeys([*team_classes(workspace), *named]))
    return _named(workspace, Handout(images, classes, boxes, picks))


def _named(workspace: FleetLayout, handout: Handout) -> Handout:
    with open_ledger(workspace.ledger) as ledger:
        kept = ledger.images()
    originals = []
    for image in map(kept.__getitem__, handout.images["image_id"].to_pylist()):
        originals.append(image.model_dump())
        if moment := image.attributes.get("clip_ms"):
            originals[-1].update(source=image.attributes["clip"], seconds=int(moment) / 1000)
    files = [*inbox_files(workspace), *((image.path, image.image_id) for image in kept.values())]
    return replace(handout, names=ExportRecord(workspace.root).name(originals, files))


def _model_boxes(workspace: FleetLayout, model_file: Path | None, images: pa.Table) -> pa.Table:
    if not (model := workspace.model_in_use(model_file)):
        raise TalismanError("Pre-labels come from a model, and there is none yet. Turn `prelabels` off.")
    predictions = workspace.predict(model, images)
    if unseen := len(images) - len(predictions.seen):
        say(f"{unseen:,} images get no pre-labels, since the model is not known to have been run on them")
    found = predictions.detections
    return found.filter(pc.greater_equal(found["score"], FOUND_SCORE))
