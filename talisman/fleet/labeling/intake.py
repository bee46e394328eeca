"""Taking labels back into the ledger, and out of it again. Either all of a file is taken, or none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from talisman.annotations.matching import Imported, match_images
from talisman.annotations.records import Labels
from talisman.data.tables import IMAGES, rows_of
from talisman.fleet.labeling.verdicts import ImportOptions, Verdicts
from talisman.fleet.ledger.merging import change, merged
from talisman.fleet.ledger.rows import Label
from talisman.fleet.ledger.tables import keep_images
from talisman.fleet.ledger.transactions import Ledger
from talisman.support.errors import TalismanError


@dataclass
class Intake:
    """What an import or an undo changed, or would."""

    outcomes: Counter[str] = field(default_factory=Counter)  # of images
    added: int = 0  # boxes
    removed: int = 0
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items()))
        summary = f"Images: {counts or 'none'}. Boxes: {self.added} added, {self.removed} removed."
        return "\n".join([summary, *self.notes])

    def count(self, before: Label | None, after: Label) -> bool:
        """Count the step from one label in force to the next. True if they differ."""
        before = before or Label(image_id=after.image_id, state="pending", source="")
        added, removed = change(before.boxes, after.boxes)
        self.added += added
        self.removed += removed
        if after.state == "pending":
            outcome = "still pending" if before.state == "pending" else "pending again"
        elif before.state == "pending":
            outcome = after.state
        else:
            outcome = "corrected" if added or removed or before.state != after.state else "unchanged"
        self.outcomes[outcome] += 1
        return bool(added or removed) or (before.state, before.missing) != (after.state, after.missing)


def take_labels(
    ledger: Ledger,
    labels: Labels,
    pool: pa.Table,
    classes: Sequence[str],
    options: ImportOptions,
    other_files: Sequence[tuple[str, str]] = (),
    exported: Mapping[str, str] | None = None,
) -> Intake:
    """Enter a file's labels. `classes` are those in use so far.

    `pool` is an IMAGES table of images that need not have been handed out; labels for those are welcome too.
    `other_files` are further (path, image id) that a name may mean, so that it is not taken for another's.
    `exported` has the names that images went out under, by id.
    """
    kept = list(ledger.images().values())
    copies = [{**image.model_dump(), "path": str(ledger.copy_of(image))} for image in kept]
    known = pa.concat_tables([pa.Table.from_pylist(copies, IMAGES), pool])
    files = [*((image.path, image.image_id) for image in kept), *other_files]
    imported = match_images(labels, known, options.finished, files, options.trust_names, exported)
    if not imported.status and imported.not_taken and not options.pulled:
        raise TalismanError(" ".join([f"Nothing in {labels.source} was taken.", *_reasons(imported)]))

    verdicts = Verdicts(ledger, labels, imported, classes, options)
    intake, new = Intake(), []
    for image_id in imported.status:
        history = ledger.history(image_id)
        before = history[-1] if history else None
        if said := verdicts.news(image_id, history):
            label = merged(history, said)
            verdicts.note_gaps(label)
            # A pull is noted even if it changes no box: the next one must know what is news.
            if intake.count(before, label) or options.pulled:
                new.append(label)
        else:
            intake.outcomes["unchanged" if before and before.state != "pending" else "still pending"] += 1
    intake.notes = [*imported.notes, *_reasons(imported), *verdicts.notes()]
    if not options.dry_run:
        keep_images(ledger, rows_of(pool, [label.image_id for label in new]))
        for label in new:
            ledger.add_label(label)
    return intake


def undo_import(ledger: Ledger, dry_run: bool = False) -> Intake:
    """Take back the last import that changed something and is not yet undone. Its rows stay in the history."""
    taken = ledger.last_import()
    if not taken:
        raise TalismanError("There is no import to undo.")
    first = taken[0]
    intake = Intake(notes=[f"That takes back the import of {first.source}, made {first.at}."])
    for image_id in dict.fromkeys(label.image_id for label in taken):
        history = ledger.history(image_id)
        undoing = Label(
            image_id=image_id, state="pending", source=f"undoing {first.source}", undoes=first.import_id
        )
        label = merged(history, undoing)
        intake.count(history[-1], label)
        if not dry_run:
            ledger.add_label(label)
    return intake


def _reasons(imported: Imported) -> list[str]:
    return [
        f"Not taken: {len(names):,} (such as {names[0][:200]}), since {reason}"
        for reason, names in imported.not_taken.items()
    ]
