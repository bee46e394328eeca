"""Going on with a ledger that has lost picks for good."""

from contextlib import suppress
from pathlib import Path

from talisman.datasets.images import UnreadableImageError, load_image
from talisman.labeling import handed_out
from talisman.labeling.ledger import lost_picks, open_ledger
from talisman.labeling.rows import KeptImage


def recover(folder: Path) -> int:
    """Note the lost picks, so that none is picked again, and say how many they are.

    Those whose copies are left are kept, so their labels can be imported again though the inbox has moved on.
    """
    lost = lost_picks(folder)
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
