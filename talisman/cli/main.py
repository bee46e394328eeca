"""The `talisman` command. Each command imports what it needs when it runs, so that start-up stays quick."""

import errno
import io
import sys
import warnings

import typer

from talisman.cli import audit, explore, init, inspect, labels, mine, pipeline
from talisman.support.errors import TalismanError, leave_error
from talisman.support.memory import collect_garbage_seldom

app = typer.Typer(
    help="Pick the unlabelled images most worth labelling for what a detector gets wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    explore.explore,
    mine.mine,
    mine.embed,
    inspect.inspect,
    init.init,
    audit.doctor,
    pipeline.run,
    pipeline.nightly,
    pipeline.serve,
    audit.status,
    audit.why,
    audit.report,
):
    app.command()(command)
app.add_typer(labels.app, name="labels")
app.command(hidden=True)(pipeline.stage)


def main() -> None:
    collect_garbage_seldom()
    # Talisman has a limit of its own. Pillow's warning starts below the size of a phone's photo.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (TalismanError, MemoryError, OSError) as error:
        leave_error(_message(error))
        sys.exit(1)


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "the memory ran out. Free some and run again; finished work is kept."
    if not isinstance(error, OSError):
        return str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    advice = "Free some space and run again; finished work is kept." if is_full else "Fix that and run again."
    return f"{error.filename or 'a file'}: {error.strerror or error}. {advice}"
