"""Going on with a ledger that is damaged or behind."""

from contextlib import suppress
from pathlib import Path

from talisman.fleet.ledger import handed_out
from talisman.fleet.ledger.database import FILE_NAME, DamagedLedgerError, check
from talisman.fleet.ledger.rows import KeptImage
from talisman.fleet.ledger.spare import set_aside
from talisman.fleet.ledger.transactions import lost_picks, open_ledger
from talisman.media.images import UnreadableImageError, load_image
from talisman.support.progress import say


def recover(folder: Path) -> int:
    """Restore what the spare has. Note the picks that stay lost, so that none is repeated, and count them.

    Those whose copies are left are kept, so their labels can be imported again though the inbox has moved on.
    """
    try:
        check(folder / FILE_NAME)
    except DamagedLedgerError:
        say(f"The damaged ledger is kept as {set_aside(folder / FILE_NAME)}")
    lost = lost_picks(folder, restore=True)
    if not lost:
        return 0
    with open_ledger(folder, write=True, guarded=False) as ledger:
        ledger.add_lost(lost)
        for image_id, file in handed_out.copies(folder).items():
            if image_id in lost:
                with suppress(UnreadableImageError):
                    width, height = load_image(file, longest_side=1)[1]
                    image = KeptImage(
                        image_id=image_id, path=str(file), width=width, height=height, copy=file.name
                    )
                    ledger.add_images([image])
    lost_picks(folder)  # brings the spare and the list up to date
    return len(lost)
