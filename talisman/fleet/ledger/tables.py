"""Between the ledger's records and the image and box tables."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from talisman.data.tables import IMAGES, XYXY, Dataset, rows_of
from talisman.data.targets import Target
from talisman.fleet.ledger.rows import KeptImage
from talisman.fleet.ledger.transactions import Ledger
from talisman.media.images import read_image_bytes
from talisman.support.errors import TalismanError
from talisman.support.files import digest, replacing


def keep_images(ledger: Ledger, images: pa.Table) -> None:
    """Copy the images into the ledger: a label is worth nothing once the inbox has been cleared."""
    known = ledger.images()
    for image in images.to_pylist():
        if image["image_id"] in known and ledger.copy_of(known[image["image_id"]]).exists():
            continue
        content = read_image_bytes(image["path"])
        if digest(content) != image["image_id"]:
            raise TalismanError(
                f"{image['path']} has changed since the inbox was scanned. Run `talisman nightly`."
            )
        name = image["image_id"] + PurePosixPath(image["path"]).suffix.lower()
        record = KeptImage.model_validate({**image, "attributes": dict(image["attributes"]), "copy": name})
        with replacing(ledger.copy_of(known.get(record.image_id, record))) as scratch:
            scratch.write_bytes(content)
        ledger.add_images([record])


def images_in(ledger: Ledger, states: Iterable[str]) -> pa.Table:
    """The images in those states, at the paths of the ledger's own copies."""
    wanted, state_of = set(states), ledger.states()
    images = (image for image_id, image in ledger.images().items() if state_of.get(image_id) in wanted)
    return pa.Table.from_pylist(
        [{**image.model_dump(), "path": str(ledger.copy_of(image))} for image in images], IMAGES
    )


def labeled_dataset(ledger: Ledger) -> Dataset:
    """What people have labelled or confirmed empty, less the images with a class that no one looked for."""
    labels = ledger.labels()
    boxes = [
        {**box.model_dump(), "image_id": image_id}
        for image_id, label in labels.items()
        for box in label.boxes
    ]
    everything = Dataset(images_in(ledger, ["labeled", "empty"]), Dataset.from_rows([], boxes).boxes)
    return everything.without(image_id for image_id, label in labels.items() if label.missing)


def accepted_picks(ledger: Ledger) -> tuple[Dataset, Dataset]:
    """The picks that are accepted and not yet boxed, each with its region; and those whose region a person drew."""
    regions, boxes = ledger.accepted(), []
    for image_id, region in regions.items():
        if (pick := ledger.pick(image_id)) and pick.target:
            corners = dict(zip(XYXY, region, strict=True)) if region else {}
            boxes.append({**dict(pick), **corners, "label": Target.parse(pick.target).label})
    accepted = Dataset(rows_of(images_in(ledger, ["pending"]), regions), Dataset.from_rows([], boxes).boxes)
    return accepted, accepted.only(image_id for image_id, region in regions.items() if region)


def boxes_by_image(boxes: pa.Table) -> dict[str, list[dict[str, Any]]]:
    """The rows of a table of boxes by image id, without that column."""
    grouped: dict[str, list[dict[str, Any]]] = {}
    for box in boxes.to_pylist():
        grouped.setdefault(box.pop("image_id"), []).append(box)
    return grouped
