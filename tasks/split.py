"""Divide a study's dataset, and hide the pool's labels."""

from talisman.data.split import split_study
from talisman.data.targets import Target
from talisman.study.workspace import Study
from talisman.support.progress import say
from talisman.workspace.catalog import Catalog, write_dataset, write_images
from talisman.workspace.layout import Step


def run(workspace: Study, step: Step) -> None:
    settings, folder = workspace.settings, workspace.seed_data(step.seed)
    dataset = Catalog(workspace).read(workspace.data / "dataset")
    targets = [Target.parse(target) for target in settings.targets]
    split = split_study(dataset, targets, step.seed, **settings.split.model_dump())
    write_images(folder / "pool.parquet", split.pool.unlabeled())
    write_dataset(folder / "truth", split.pool)
    write_dataset(folder / "query", split.query)
    write_dataset(folder / "test", split.test)
    write_dataset(workspace.run(step) / "labeled", split.labeled)
    say(
        f"Seed set {len(split.labeled):,} images, query {len(split.query)}, "
        f"pool {len(split.pool):,}, test {len(split.test):,}"
    )
