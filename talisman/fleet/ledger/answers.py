"""Yes and no to a pick, before anyone has boxed it. An answer never replaces a label."""

from talisman.fleet.ledger.merging import merged
from talisman.fleet.ledger.rows import Label, Region
from talisman.fleet.ledger.transactions import Ledger


def accept(ledger: Ledger, image_id: str, region: Region | None = None, source: str = "review") -> bool:
    """Say yes, with the object's `region` if the pick pointed beside it. True if that is news."""
    return _answer(
        ledger, Label(image_id=image_id, state="pending", accepted=True, region=region, source=source)
    )


def reject(ledger: Ledger, image_id: str, source: str = "review") -> bool:
    """Say no. True if that is news."""
    return _answer(ledger, Label(image_id=image_id, state="rejected", source=source))


def take_back(ledger: Ledger, image_id: str, source: str = "review") -> bool:
    """Withdraw a yes or a no. True if there was one."""
    return _answer(ledger, Label(image_id=image_id, state="pending", source=source))


def _answer(ledger: Ledger, answer: Label) -> bool:
    present = ledger.label(answer.image_id) or Label(image_id=answer.image_id, state="pending", source="")
    is_same = (present.state, present.accepted, present.region) == (
        answer.state,
        answer.accepted,
        answer.region,
    )
    if is_same or present.state in ("labeled", "empty"):
        return False
    ledger.add_label(merged(ledger.history(answer.image_id), answer))
    return True
