"""Taking labels back into the ledger. Either all of a file is taken, or none."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from talisman.datasets.matching import Imported, match_images
from talisman.datasets.records import Labels
from talisman.datasets.tables import IMAGES, XYXY, rows_of
from talisman.errors import TalismanError
from talisman.files import digest_values
from talisman.labeling.ledger import Ledger
from talisman.labeling.records import boxes_by_image, keep_images
from talisman.labeling.rows import Label

Row = dict[str, Any]
_ROUNDING = 0.51  # some tools keep whole pixels


@dataclass
class Intake:
    outcomes: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items()))
        return "\n".join([f"Images: {counts or 'none'}.", *self.notes])


def take_labels(
    ledger: Ledger, labels: Labels, pool: pa.Table, classes: Sequence[str], finished: bool = False
) -> Intake:
    """`pool` has the images that were never handed out; labels for those are welcome too.

    With `finished`, the user vouches that every image in the file was looked at.
    """
    handed_out = pa.Table.from_pylist([image.model_dump() for image in ledger.images().values()], IMAGES)
    first = match_images(labels, handed_out, finished)
    names = set(first.unknown)
    strangers = replace(labels, images=[record for record in labels.images if record.name in names])
    second = match_images(strangers, pool, finished) if strangers.images else None
    unknown = second.unknown if second else []
    if labels.images and len(unknown) == len(labels.images):
        raise TalismanError(
            f"None of the images in {labels.source}, such as {unknown[0]}, is one of this workspace's. "
            "Import it in the workspace that handed them out."
        )
    intake = Intake(notes=list(first.notes))
    if unknown:
        intake.notes.append(f"Not this workspace's, so not taken: {len(unknown)} (such as {unknown[0]}).")
    _record(ledger, first, labels.source, classes, finished, intake)
    if second:
        keep_images(ledger, rows_of(pool, second.dataset.image_ids))
        decided = {image_id: second.status[image_id] for image_id in second.dataset.image_ids}
        _record(ledger, replace(second, status=decided), labels.source, classes, finished, intake)
    return intake


def reject(ledger: Ledger, image_ids: Sequence[str]) -> Intake:
    intake = Intake()
    for image_id in image_ids:
        label = {"image_id": image_id, "state": "rejected", "boxes": [], "source": "talisman labels reject"}
        intake.outcomes[_add(ledger, {**label, "import": None, "updated_at": None})] += 1
    return intake


def _record(
    ledger: Ledger, imported: Imported, source: str, classes: Sequence[str], finished: bool, intake: Intake
) -> None:
    spelling = {name.strip().casefold(): name for name in classes}
    boxes = boxes_by_image(pa.concat_tables([imported.dataset.boxes, imported.prelabels]))
    new_classes = set()
    for box in (box for each in boxes.values() for box in each):
        if box["label"] not in classes:
            box["label"] = spelling.setdefault(box["label"].strip().casefold(), box["label"])
            new_classes |= {box["label"]} - set(classes)
    content = digest_values(imported.status, boxes, imported.updated_at)
    for image_id, state in imported.status.items():
        own, updated = boxes.get(image_id, []), imported.updated_at.get(image_id)
        sent = [[box.model_dump() for box in each] for each in ledger.prelabels(image_id)]
        is_as_sent = any(_same(own, boxes_sent) for boxes_sent in sent)
        # CVAT goes on calling a box a model's when a person changes its class, or deletes the one beside it.
        if state == "prelabeled" and not is_as_sent and any(_covers(own, each, ()) for each in sent):
            state = "labeled"
        # Formats without a time do not say who drew a box. There, unmoved pre-labels prove nothing.
        untouched = is_as_sent and not (updated or finished)
        if state not in ("labeled", "empty", "rejected") or untouched:
            intake.outcomes["unchanged" if ledger.history(image_id) else "still pending"] += 1
            continue
        label = {"image_id": image_id, "state": state, "boxes": own, "source": source, "import": content}
        intake.outcomes[_add(ledger, {**label, "updated_at": updated and updated.timestamp()})] += 1
    if new_classes:
        intake.notes.append(f"New classes: {', '.join(sorted(new_classes))}.")
    if intake.outcomes["still pending"] and "untouched" not in imported.status.values():
        intake.notes.append(
            "Images with no boxes, or only pre-labels, stay pending. If all were done, add --finished."
        )


def _add(ledger: Ledger, label: Row) -> str:
    """Record the label unless it is old news, and say what became of it."""
    history = [earlier.model_dump(by_alias=True) for earlier in ledger.history(label["image_id"])]
    if not history or history[-1]["state"] == "pending":
        ledger.add_label(Label.model_validate(label))
        return label["state"]
    present = history[-1]
    same = label["state"] == present["state"] and _same(label["boxes"], present["boxes"], pixels=0.05)
    taken_before = label["import"] in {earlier["import"] for earlier in history}
    older = label["updated_at"] and present["updated_at"] and label["updated_at"] < present["updated_at"]
    # Turning a pick down must not undo work that was already paid for.
    if same or taken_before or older or label["state"] == "rejected":
        return "unchanged"
    ledger.add_label(Label.model_validate(label))
    return "corrected"


def _same(first: list[Row], second: list[Row], pixels: float = _ROUNDING) -> bool:
    keys = ("label", "difficult", "crowd")
    return (
        len(first) == len(second)
        and _covers(first, second, keys, pixels)
        and _covers(second, first, keys, pixels)
    )


def _covers(some: list[Row], others: list[Row], keys: Sequence[str], pixels: float = _ROUNDING) -> bool:
    """Whether each of `some` is among `others`, by its corners and `keys`. Tools reorder boxes."""

    def alike(one: Row, other: Row) -> bool:
        in_place = all(abs(one[corner] - other[corner]) <= pixels for corner in XYXY)
        return in_place and all(one.get(key, False) == other.get(key, False) for key in keys)

    return all(any(alike(one, other) for other in others) for one in some)
