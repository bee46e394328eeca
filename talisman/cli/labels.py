"""`talisman labels`: a fleet's exchange with the people who label."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer(help="Send batches out, and take labels back.", no_args_is_help=True, rich_markup_mode=None)


@app.command("import")
def import_(
    file: Annotated[Path, Argument(help="An export from a labelling tool: a file, folder or zip file.")],
    finished: Annotated[
        bool,
        Option(
            "--finished",
            help="Every image in it was done: no boxes means empty, and pre-labels are accepted.",
        ),
    ] = False,
) -> None:
    """Take labels back. Importing a file twice changes nothing."""
    from talisman.datasets.labels import read_labels
    from talisman.tasks.exchange import import_labels
    from talisman.workspace.layout import Workspace

    print(import_labels(Workspace.fleet_at(), read_labels(file), finished))


@app.command()
def export(
    batch: Annotated[str | None, Argument(help="A batch's id; by default the newest.")] = None,
    form: Annotated[str, Option("--format", help="label-studio, cvat or coco.")] = "label-studio",
    out: Annotated[Path | None, Option(help="By default exports/BATCH/FORMAT.")] = None,
    prelabels: Annotated[bool, Option("--prelabels", help="Include the model's boxes.")] = False,
) -> None:
    """Write a batch's pending images for a labelling tool."""
    from talisman.tasks.exchange import export_batch
    from talisman.workspace.layout import Workspace

    folder, count = export_batch(Workspace.fleet_at(), batch, form, out, prelabels)
    print(f"Exported {count} images: {folder}")


@app.command()
def reject(images: Annotated[list[str], Argument(help="Picked images, by file, name or id.")]) -> None:
    """Turn picks down. They are not sent out, and later nights steer away from them."""
    from talisman.labeling import intake
    from talisman.labeling.ledger import open_ledger
    from talisman.reporting.audit import identify
    from talisman.workspace.layout import Workspace

    with open_ledger(Workspace.fleet_at().ledger, write=True) as ledger:
        known = {image_id: image.path for image_id, image in ledger.images().items()}
        outcome = intake.reject(ledger, [identify(image, known) for image in images])
    print(outcome)
