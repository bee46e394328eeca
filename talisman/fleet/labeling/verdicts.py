"""What a label file says of each image: who did the work, for which classes, and whether it is news."""

import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa

from talisman.annotations.matching import Imported
from talisman.annotations.records import Labels
from talisman.fleet.ledger.merging import change, in_place, own_boxes, standing, verdict_of
from talisman.fleet.ledger.rows import Label, LabelBox, State, Verdict
from talisman.fleet.ledger.tables import boxes_by_image
from talisman.fleet.ledger.transactions import Ledger

_ROUNDING = 0.51  # some tools keep whole pixels
_STATES: dict[str, State] = {"labeled": "labeled", "empty": "empty", "rejected": "rejected"}


@dataclass(frozen=True)
class ImportOptions:
    """What the user vouches for, and whether anything is written."""

    finished: bool = False  # every image in the file was looked at
    all_classes: bool = False  # for every class, whichever the file lists
    trust_names: bool = False  # its names are of these images, though it looks like another project's
    dry_run: bool = False
    pulled: bool = False  # the labels are a server's present state


class Verdicts:
    """Turns what a file holds for each image into a label, and gathers what the user should know."""

    def __init__(
        self,
        ledger: Ledger,
        labels: Labels,
        imported: Imported,
        classes: Sequence[str],
        options: ImportOptions,
    ) -> None:
        self._ledger, self._labels, self._imported, self._options = ledger, labels, imported, options
        self._classes, self._import_id = set(classes), uuid.uuid4().hex
        self._spelling = {_folded(name): name for name in classes}
        found = boxes_by_image(pa.concat_tables([imported.dataset.boxes, imported.prelabels]))
        self._boxes = {
            image_id: [LabelBox(**{**box, "label": self._spelled(box["label"])}) for box in boxes]
            for image_id, boxes in found.items()
        }
        self._states = {image_id: self._state(image_id) for image_id in imported.status}
        self._boxed = {
            box.label
            for image_id, boxes in self._boxes.items()
            for box in boxes
            if self._states[image_id] == "labeled"
        }
        self._covered = self._boxed | {self._spelled(name) for name in labels.classes}
        self._targets = {
            name for batch in ledger.batches()[-1:] for name in _classes_of(batch.targets, classes)
        }
        self._kept: Counter[str] = Counter()
        self._missing: list[list[str]] = []
        self._older = 0

    def _spelled(self, name: str) -> str:
        return name if name in self._classes else self._spelling.setdefault(_folded(name), name)

    def _state(self, image_id: str) -> State:
        """What a person did with the image, as far as the file shows."""
        status, own = self._imported.status[image_id], self._boxes.get(image_id, [])
        sent = self._ledger.prelabels(image_id) if own else []
        is_as_sent = any(not any(change(boxes, own, _ROUNDING)) for boxes in sent)
        # CVAT goes on calling a box a model's when a person changes its class, or deletes the one beside it.
        if status == "prelabeled" and not is_as_sent and any(_lie_on(own, boxes) for boxes in sent):
            return "labeled"
        # Formats without a time do not say who drew a box. There, unmoved pre-labels prove nothing.
        if status == "prelabeled" or (is_as_sent and not self._imported.records[image_id].updated_at):
            present = self._ledger.label(image_id)
            is_open = not present or present.state not in ("labeled", "empty")
            return "labeled" if self._options.finished and (is_open or not is_as_sent) else "pending"
        return _STATES.get(status, "pending")

    def news(self, image_id: str, history: Sequence[Label]) -> Label | None:
        """What the file says of the image, unless that is nothing, or out of date."""
        state, record = self._states[image_id], self._imported.records[image_id]
        covered = self._covered | _classes_from(record.origin, history)
        verdict = Verdict(
            state=state,
            classes=None if self._options.all_classes else sorted(covered),
            lacks=sorted(self._needed(image_id, state) - covered),
            origin=record.origin,
            pulled=self._options.pulled,
        )
        label = Label(
            image_id=image_id,
            state=state,
            boxes=self._boxes.get(image_id, []) if state == "labeled" else [],
            source=self._labels.source,
            updated_at=record.updated_at.timestamp() if record.updated_at and state != "pending" else None,
            verdict=verdict,
        ).model_copy(update={"import_id": self._import_id})
        if self._options.pulled:
            return label if _differs_from_last_pull(label, history) else None
        if state != "pending" and _is_superseded(label, history):
            self._older += 1
            return None
        return None if state == "pending" else label

    def _needed(self, image_id: str, state: State) -> set[str]:
        """The classes that a first label must speak of to be trained on, if the file lists its classes.

        Picks go out with every class to be boxed, so only "nothing here" from a file that does not list
        the targets is doubted. Labels for other images come from any kind of job.
        """
        if self._options.all_classes or not self._labels.classes:
            return set()
        if self._ledger.was_picked(image_id):
            return self._targets if state == "empty" else set()
        return self._classes

    def note_gaps(self, label: Label) -> None:
        """Count what the label in force holds, or lacks, of classes that the file does not cover."""
        verdict = verdict_of(label)
        if verdict.state in ("labeled", "empty"):
            if verdict.classes is not None:
                self._kept.update(box.label for box in label.boxes if box.label not in verdict.classes)
            if label.missing:
                self._missing.append(label.missing)

    def notes(self) -> list[str]:
        """For the user, once every image has been through `news`."""
        notes = []
        if new := self._boxed - self._classes:
            notes.append(f"New classes: {_listed(new)}.")
        if self._kept:
            notes.append(
                f"Kept {self._kept.total():,} earlier boxes of classes that this does not cover "
                f"({_listed(self._kept)}). To replace those too, import with --all-classes."
            )
        if self._missing:
            notes.append(
                f"{len(self._missing):,} images are not trained on until labels cover "
                f"{_listed(set().union(*self._missing))} too. If this does, import with --all-classes."
            )
        if self._older:
            notes.append(f"Older than the labels in force, so not taken: {self._older:,} images.")
        unsure = (
            self._imported.status[image_id] for image_id, state in self._states.items() if state == "pending"
        )
        if not self._options.finished and not self._options.pulled and set(unsure) - {"untouched"}:
            notes.append(
                "Images with no boxes, or only pre-labels, stay as they were. If all were done, add --finished."
            )
        return notes


def _differs_from_last_pull(label: Label, history: Sequence[Label]) -> bool:
    """Only news is taken, so a correction by file, or an undo, lasts until the task itself changes."""
    last = next((earlier for earlier in reversed(history) if earlier.source == label.source), None)
    if not last:
        return label.state != "pending"
    is_same = (verdict_of(last).state, last.updated_at) == (label.state, label.updated_at)
    return not is_same or any(change(own_boxes(last), label.boxes))


def _is_superseded(label: Label, history: Sequence[Label]) -> bool:
    """Whether a later version of the same work is in force. Importing a file again is asking for it back."""
    verdict = verdict_of(label)
    if not label.updated_at or any(earlier.updated_at == label.updated_at for earlier in history):
        return False
    for earlier in standing(history):
        theirs = verdict_of(earlier)
        if theirs.state in ("labeled", "empty") and (earlier.updated_at or 0) > label.updated_at:
            if theirs.origin and verdict.origin:
                is_same_work = theirs.origin == verdict.origin
            else:
                is_same_work = None in (theirs.classes, verdict.classes) or set(verdict.classes or ()) <= set(
                    theirs.classes or ()
                )
            if is_same_work:
                return True
    return False


def _classes_from(origin: str | None, history: Sequence[Label]) -> set[str]:
    """An annotation's new version speaks of every class that an earlier version had."""
    versions = (label for label in standing(history) if origin and verdict_of(label).origin == origin)
    return {box.label for label in versions for box in own_boxes(label)}


def _classes_of(targets: Sequence[str], classes: Sequence[str]) -> list[str]:
    return [name for name in classes if any(f"{target}@".startswith(f"{name}@") for target in targets)]


def _lie_on(some: Sequence[LabelBox], others: Sequence[LabelBox]) -> bool:
    return all(any(in_place(one, other, _ROUNDING) for other in others) for one in some)


def _folded(name: str) -> str:
    return name.strip().casefold()


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names))
