"""Read the labelled datasets into tables."""

from talisman.data.tables import Dataset
from talisman.support.files import write_json
from talisman.support.progress import say
from talisman.workspace.catalog import write_dataset
from talisman.workspace.layout import Step, Workspace


def run(workspace: Workspace, _step: Step) -> None:
    for name, path in workspace.datasets.items():
        dataset = Dataset.empty()
        if path:
            reading = workspace.read(name, path)
            dataset = reading.dataset
            say(f"Read {len(dataset):,} images and {dataset.boxes.num_rows:,} boxes from {path}")
            for note in [
                *reading.notes,
                *(f"set aside {file}: {reason}" for file, reason in reading.skipped[:20]),
            ]:
                say(f"  {note}")
        write_dataset(workspace.data / name, dataset)
        if name == "dataset":
            write_json(workspace.data / "classes.json", dataset.classes)
