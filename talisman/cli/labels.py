"""`talisman labels`: a fleet's exchange with the people who label."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer(help="Send batches out, and take labels back.", no_args_is_help=True, rich_markup_mode=None)

_DryRun = Annotated[bool, Option("--dry-run", help="Say what would change, and change nothing.")]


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
    all_classes: Annotated[
        bool,
        Option("--all-classes", help="It replaces the boxes of every class, not only of those it lists."),
    ] = False,
    trust_names: Annotated[
        bool,
        Option(
            "--trust-names", help="Its names are of these images, though it looks like another project's."
        ),
    ] = False,
    dry_run: _DryRun = False,
) -> None:
    """Take labels back. Importing a file twice changes nothing."""
    from talisman.annotations.labels import read_labels
    from talisman.fleet.labeling.exchange import import_labels
    from talisman.fleet.labeling.verdicts import ImportOptions
    from talisman.kinds import open_fleet

    options = ImportOptions(finished, all_classes, trust_names, dry_run)
    _report(import_labels(open_fleet(), read_labels(file), options), dry_run)


@app.command()
def undo(dry_run: _DryRun = False) -> None:
    """Take back the last import that changed something. Run it again for the one before."""
    from talisman.fleet.labeling.intake import undo_import
    from talisman.fleet.ledger.transactions import open_ledger
    from talisman.kinds import open_fleet

    with open_ledger(open_fleet().ledger, write=not dry_run) as ledger:
        intake = undo_import(ledger, dry_run)
    _report(intake, dry_run)


def _report(intake: object, dry_run: bool) -> None:
    print(f"{intake}\nThat was a dry run: nothing has changed." if dry_run else intake)


@app.command()
def export(
    batch: Annotated[str | None, Argument(help="A batch's id; by default the newest.")] = None,
    form: Annotated[str, Option("--format", help="label-studio, cvat or coco.")] = "label-studio",
    out: Annotated[Path | None, Option(help="By default exports/BATCH/FORMAT.")] = None,
    prelabels: Annotated[bool, Option("--prelabels", help="Include the model's boxes.")] = False,
) -> None:
    """Write a batch's pending images for a labelling tool."""
    from talisman.fleet.labeling.exchange import export_batch
    from talisman.kinds import open_fleet

    folder, count = export_batch(open_fleet(), batch, form, out, prelabels)
    print(f"Exported {count} images: {folder}")


@app.command()
def reject(
    images: Annotated[list[str], Argument(help="Picked images, by file, name or id.")],
    take_back: Annotated[bool, Option("--undo", help="Make rejected picks pending again.")] = False,
) -> None:
    """Turn picks down. They are not sent out, and later nights steer away from them."""
    from talisman.fleet.labeling.intake import Intake
    from talisman.fleet.ledger import answers
    from talisman.fleet.ledger.transactions import open_ledger
    from talisman.kinds import open_fleet
    from talisman.reporting.audit import identify

    answer, outcome = (answers.take_back, "pending again") if take_back else (answers.reject, "rejected")
    intake = Intake()
    with open_ledger(open_fleet().ledger, write=True) as ledger:
        known = {image_id: image.path for image_id, image in ledger.images().items()}
        for image in images:
            is_news = answer(ledger, identify(image, known), source="talisman labels reject")
            intake.outcomes[outcome if is_news else "unchanged"] += 1
    print(intake)


@app.command()
def recover() -> None:
    """Mend the ledger from its spare, or go on without what is lost. No lost pick is picked again."""
    from talisman.fleet.ledger import recovery
    from talisman.kinds import open_fleet

    count = recovery.recover(open_fleet().ledger)
    print(
        f"{count:,} lost picks will not be picked again. Import their label files, if you have them."
        if count
        else "The ledger has every pick."
    )
