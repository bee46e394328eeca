"""What a batch of picks turned out to hold, and what it cost."""

from collections.abc import Sequence
from typing import Any

from talisman.data.tables import Dataset
from talisman.data.targets import Target


def count_targets(dataset: Dataset, targets: Sequence[Target]) -> tuple[int, int]:
    """(Images that hold a target, target objects). One that meets two targets counts once."""
    rows = {tuple(box.values()) for target in targets for box in target.objects(dataset).to_pylist()}
    return len({row[0] for row in rows}), len(rows)


def mining_yield(picked: Dataset, pool: Dataset, targets: Sequence[Target]) -> dict[str, Any]:
    """`pool` is what the picks were drawn from, with its labels."""

    def counts(of: Sequence[Target]) -> dict[str, int]:
        (images, objects), (available, _) = count_targets(picked, of), count_targets(pool, of)
        return {
            "target_images_picked": images,
            "target_objects_picked": objects,
            "target_images_in_pool": available,
        }

    return {
        "images_picked": len(picked),
        "boxes_picked": picked.boxes.num_rows,
        "images_in_pool": len(pool),
        **counts(targets),
        "targets": {str(target): counts([target]) for target in targets},
    }
