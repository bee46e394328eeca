"""The simulated annotator of a study."""

from collections.abc import Sequence

from talisman.data.tables import Dataset
from talisman.support.errors import TalismanError


def reveal(truth: Dataset, image_ids: Sequence[str]) -> Dataset:
    revealed = truth.only(image_ids)
    if len(revealed) != len(image_ids):
        raise TalismanError(
            "Some picks are not in the pool, or are there twice. Delete picks.parquet and run again."
        )
    return revealed
