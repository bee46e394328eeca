"""`talisman labels`: the exchange with the people who label."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer, prompt

from talisman.support.errors import TalismanError
from talisman.support.progress import say

if TYPE_CHECKING:
    from talisman.annotations.export_record import ExportRecord
    from talisman.fleet.workspace import Fleet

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

    options = ImportOptions(finished, all_classes, trust_names, dry_run)
    _report(import_labels(_open_fleet(), read_labels(file), options), dry_run)


@app.command()
def undo(dry_run: _DryRun = False) -> None:
    """Take back the last import that changed something. Run it again for the one before."""
    from talisman.fleet.labeling.intake import undo_import
    from talisman.fleet.ledger.transactions import open_ledger

    with open_ledger(_open_fleet().ledger, write=not dry_run) as ledger:
        intake = undo_import(ledger, dry_run)
    _report(intake, dry_run)


def _report(intake: object, dry_run: bool) -> None:
    print(f"{intake}\nThat was a dry run: nothing has changed." if dry_run else intake)


@app.command()
def export(
    batch: Annotated[str | None, Argument(help="A fleet's batch, by its id; by default the newest.")] = None,
    form: Annotated[
        str | None,
        Option(
            "--format",
            help="label-studio (the default), cvat, coco (the default of --labeled), yolo, fiftyone, images or csv.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="By default a folder in exports/.")] = None,
    prelabels: Annotated[bool, Option("--prelabels", help="Include the model's boxes.")] = False,
    labeled: Annotated[
        bool, Option("--labeled", help="Export all that has been labelled, to train on elsewhere.")
    ] = False,
    classes: Annotated[
        str | None, Option(help="All that your team labels, such as car,bus. They are remembered.")
    ] = None,
) -> None:
    """Write picks for a labelling tool: a fleet's pending ones, or those of a mine or explore folder."""
    from talisman.annotations.export_record import ExportRecord
    from talisman.annotations.exports import check_format
    from talisman.fleet.labeling import handouts
    from talisman.mining import findings

    form = form or ("coco" if labeled else "label-studio")
    check_format(form, labeled or prelabels)
    if labeled and (batch or prelabels):
        raise TalismanError(
            "--labeled exports people's labels, of every batch. Leave out BATCH and --prelabels."
        )
    if _is_in_findings() and not (batch or prelabels or labeled):
        record = ExportRecord(here := Path.cwd())
        _settle_classes(record, classes, form, None if record.classes() else findings.folder_classes(here))
        exported = findings.export_findings(here, form, out)
    else:
        fleet = _open_fleet()
        are_known = labeled or handouts.knows_team_classes(fleet)
        _settle_classes(
            ExportRecord(fleet.root), classes, form, None if are_known else handouts.team_classes(fleet)
        )
        exported = (
            handouts.export_labeled(fleet, form, out)
            if labeled
            else handouts.export_batch(fleet, batch, form, out, prelabels)
        )
    print(*exported.notes, f"Exported {exported.images} images: {exported.folder}", sep="\n")


def _settle_classes(record: "ExportRecord", given: str | None, form: str, of_query: list[str] | None) -> None:
    """`of_query` are the query's classes, if no others are known. Picks are trained on as if all were boxed."""
    from talisman.annotations.exports import holds_boxes

    if given is None and of_query and holds_boxes(form):
        doubt = (
            f"Annotators must box all your classes, and only the query's are known: {', '.join(of_query)}."
        )
        if sys.stdin.isatty() and sys.stderr.isatty():
            given = prompt(f"{doubt}\nAll your classes, with commas between", ", ".join(of_query), err=True)
        else:
            say(f"{doubt} To offer them others, export with --classes car,bus,...")
    if given is not None:
        record.set_classes(given.split(","))


def _is_in_findings() -> bool:
    from talisman.mining.findings import has_findings

    return not Path("params.yaml").exists() and has_findings(Path.cwd())


def _open_fleet() -> "Fleet":
    from talisman.kinds import open_fleet

    if _is_in_findings():
        raise TalismanError(
            "That needs a fleet, and this is a mine or explore folder. Make it one, with its picks: "
            "`talisman init .`"
        )
    return open_fleet()


@app.command()
def reject(
    images: Annotated[list[str], Argument(help="Picked images, by file, name or id.")],
    take_back: Annotated[bool, Option("--undo", help="Make rejected picks pending again.")] = False,
) -> None:
    """Turn picks down. They are not sent out, and later nights steer away from them."""
    from talisman.fleet.labeling.intake import Intake
    from talisman.fleet.ledger import answers
    from talisman.fleet.ledger.transactions import open_ledger
    from talisman.reporting.audit import identify

    answer, outcome = (answers.take_back, "pending again") if take_back else (answers.reject, "rejected")
    intake = Intake()
    with open_ledger(_open_fleet().ledger, write=True) as ledger:
        known = {image_id: image.path for image_id, image in ledger.images().items()}
        for image in images:
            is_news = answer(ledger, identify(image, known), source="talisman labels reject")
            intake.outcomes[outcome if is_news else "unchanged"] += 1
    print(intake)


@app.command()
def recover() -> None:
    """Mend the ledger from its spare, or go on without what is lost. No lost pick is picked again."""
    from talisman.fleet.ledger import recovery

    count = recovery.recover(_open_fleet().ledger)
    print(
        f"{count:,} lost picks will not be picked again. Import their label files, if you have them."
        if count
        else "The ledger has every pick."
    )
