"""What state a study is in, and why an image was picked or not."""

from pathlib import Path
from typing import Any

from talisman.data.tables import paths_of, rows_of
from talisman.reporting.audit import candidates_for, count_images, identify, reasons_for
from talisman.search.account import Account
from talisman.study.layout import StudyLayout
from talisman.support.files import read_json
from talisman.support.parquet import read_table
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step

_NONE_YET = dict.fromkeys(("pending", "labeled", "empty", "rejected"), 0)  # as a fleet counts


def status(workspace: StudyLayout) -> dict[str, Any]:
    """The counts are those of the first seed's split; each finished selection is a batch."""
    seed, rows = workspace.settings.seeds[0], []
    for step in workspace.all_steps():
        if (file := workspace.run(step) / "yield.json").exists():
            size, found = (read_json(file)[key] for key in ("images_picked", "target_images_picked"))
            name = str(workspace.run(step).relative_to(workspace.root))
            counts = {**_NONE_YET, "labeled": size}
            rows.append(
                {
                    "id": name,
                    "size": size,
                    **counts,
                    "hits": found,
                    "hit_rate": found / size if size else None,
                }
            )
    return {
        "pool": count_images(workspace.seed_data(seed) / "pool.parquet"),
        **_NONE_YET,
        "labeled": count_images(workspace.run(Step(seed)) / "labeled/images.parquet"),
        "batches": rows,
    }


def why(workspace: StudyLayout, image: str) -> list[str]:
    """Which rounds picked the image, and for what."""
    catalog = Catalog(workspace)
    files = [
        file for step in workspace.all_steps() if (file := workspace.run(step) / "picks.parquet").exists()
    ]
    picks = {file: {pick["image_id"]: pick for pick in read_table(file).to_pylist()} for file in files}
    paths = {pick["image_id"]: pick["path"] for each in picks.values() for pick in each.values()}
    if not candidates_for(image, paths):
        paths = paths_of(catalog.read_images(workspace.data / "dataset/images.parquet"))
    image_id, lines = identify(image, paths, "is not in the dataset"), []
    for step in workspace.all_steps():
        if (file := workspace.run(step) / "picks.parquet") in picks:
            lines.append(f"run       {file.parent}")
            if pick := picks[file].get(image_id):
                lines += [*reasons_for(pick), ""]
            elif _holds(workspace.run(step.previous) / "labeled/images.parquet", image_id):
                lines += ["skipped   labelled already", ""]
            elif _holds(workspace.seed_data(step.seed) / "pool.parquet", image_id):
                lines += [f"skipped   {Account.read(file).explain(image_id)}", ""]
            else:
                lines += ["skipped   not in the pool: it is in the query, or with the test set", ""]
    return lines


def _holds(images: Path, image_id: str) -> bool:
    return bool(rows_of(read_table(images, ["image_id"]), [image_id]).num_rows)
