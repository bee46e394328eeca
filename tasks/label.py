"""Have the oracle reveal the picked images' labels, and count what they cost and yielded."""

from talisman.data.targets import Target
from talisman.evaluation.mining_yield import mining_yield
from talisman.study.oracle import reveal
from talisman.study.workspace import Study
from talisman.support.files import write_json
from talisman.support.parquet import read_table
from talisman.support.progress import say
from talisman.workspace.catalog import Catalog, write_dataset
from talisman.workspace.layout import Step


def run(workspace: Study, step: Step) -> None:
    catalog, folder = Catalog(workspace), workspace.run(step)
    labeled = catalog.read(workspace.run(step.previous) / "labeled")
    pool = catalog.read(workspace.seed_data(step.seed) / "truth").without(labeled.image_ids)
    picked = reveal(pool, read_table(folder / "picks.parquet")["image_id"].to_pylist())
    counts = mining_yield(picked, pool, [Target.parse(target) for target in workspace.settings.targets])
    write_dataset(folder / "labeled", labeled.updated(picked))
    write_json(folder / "yield.json", counts)
    say(
        f"Labelled {len(picked)} images and {picked.boxes.num_rows} boxes; "
        f"{counts['target_images_picked']} images hold a target"
    )
