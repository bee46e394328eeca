"""An image's label in force, worked out from all that was said of it.

Each import speaks of some classes, and replaces the boxes of those alone. To take an import back, or to
follow a server whose annotation has changed, the rest of the history is simply replayed without it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from talisman.data.tables import XYXY
from talisman.fleet.ledger.rows import Label, LabelBox, Verdict

SAME_PLACE = 0.05  # pixels: formats round corners, or keep them as per cent


class Change(NamedTuple):
    """How one set of boxes differs from another. A box that moved counts as one of each."""

    added: int
    removed: int


def verdict_of(label: Label) -> Verdict:
    """What the label's own import or answer said."""
    return label.verdict or Verdict(state=label.state)


def own_boxes(label: Label) -> list[LabelBox]:
    """The boxes that the label's own import brought, without those that it kept from earlier ones."""
    verdict = verdict_of(label)
    if verdict.state != "labeled":
        return []
    return [box for box in label.boxes if verdict.classes is None or box.label in verdict.classes]


def standing(history: Sequence[Label]) -> list[Label]:
    """The labels that still count: not undone, and not replaced by a later pull from the same server."""
    undone = {label.undoes for label in history if label.undoes}
    kept: list[Label] = []
    for label in history:
        if not label.undoes and label.import_id not in undone:
            if verdict_of(label).pulled:
                kept = [earlier for earlier in kept if earlier.source != label.source]
            kept.append(label)
    return kept


def merged(history: Sequence[Label], new: Label) -> Label:
    """`new`, with the state and boxes that are in force once it follows `history`."""
    boxes: list[LabelBox] = []
    missing: set[str] | None = None  # None until someone has looked
    answer = Label(image_id=new.image_id, state="pending", source="")
    for label in standing([*history, new]):
        verdict = verdict_of(label)
        if verdict.state in ("labeled", "empty"):
            others = [
                box for box in boxes if verdict.classes is not None and box.label not in verdict.classes
            ]
            boxes = others + own_boxes(label)
            missing = set(verdict.lacks) if missing is None else missing & set(verdict.lacks)
        elif verdict.state == "rejected" or not verdict.pulled:
            answer = label
    # Work that was paid for outranks a yes or a no, whichever came first.
    is_done = bool(boxes) or missing == set()
    state = "labeled" if boxes else "empty" if is_done else verdict_of(answer).state
    accepted = answer.accepted and not is_done
    fields = {"state": state, "boxes": boxes, "missing": sorted(missing or ()), "accepted": accepted}
    return new.model_copy(update={**fields, "region": answer.region if accepted else None})


def change(before: Sequence[LabelBox], after: Sequence[LabelBox], pixels: float = SAME_PLACE) -> Change:
    """Boxes are paired by class, flags and corners, since tools reorder them."""
    unpaired, added = list(before), 0
    for box in after:
        kind = (box.label, box.difficult, box.crowd)
        twins = (old for old in unpaired if (old.label, old.difficult, old.crowd) == kind)
        if twin := next((old for old in twins if in_place(old, box, pixels)), None):
            unpaired.remove(twin)
        else:
            added += 1
    return Change(added, len(unpaired))


def in_place(one: LabelBox, other: LabelBox, pixels: float) -> bool:
    """Whether no corner differs by more than `pixels`."""
    return all(abs(getattr(one, corner) - getattr(other, corner)) <= pixels for corner in XYXY)
