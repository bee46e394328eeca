"""Which of a fleet's labelled images are trained on, and which are scored on."""

import pyarrow.compute as pc

from talisman.data.tables import Dataset, among
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Workspace


def fleet_labels(workspace: Workspace, returned: Dataset) -> tuple[Dataset, Dataset]:
    """(Training set, holdout), given the labels that came back. They share no image and no video.

    Without a `holdout`, the test split of `labeled` is the holdout, if it has another split too.
    """
    catalog = Catalog(workspace)
    given, holdout = (catalog.read(workspace.data / name) for name in ("labeled", "holdout"))
    test_ids = given.images["image_id"].filter(pc.equal(given.images["split"], "test")).to_pylist()
    if not len(holdout) and len(test_ids) < len(given):
        holdout = given.only(test_ids)
    labeled = given.updated(returned)
    same_video = among(labeled.images["video"], holdout.images["video"].drop_null().to_pylist())
    return labeled.without(
        [*holdout.image_ids, *labeled.images["image_id"].filter(same_video).to_pylist()]
    ), holdout
