"""What keeps a stage from running twice at once, or outliving whatever started it."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from talisman.support.errors import ERROR_FILE_VARIABLE, TalismanError
from talisman.support.files import PARTIAL_SUFFIX
from talisman.support.locks import locked
from talisman.support.progress import say
from talisman.workspace.layout import Workspace
from talisman.workspace.ownership import note_started

_OWNERS_VARIABLE = "TALISMAN_OWNERS"
STAGE_LINE = "Running stage "  # as plain DVC says it


def owned_by_this_process() -> dict[str, str]:
    """Environment under which a stage ends when this process does, or any that owns it in turn."""
    return {_OWNERS_VARIABLE: f"{os.environ.get(_OWNERS_VARIABLE, '')} {os.getpid()}"}


def exit_with(owners: list[psutil.Process]) -> None:
    """End this process and its children once any of `owners` is gone, even by `kill -9`."""

    def is_alive(process: psutil.Process) -> bool:
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def watch() -> None:
        while all(map(is_alive, owners)):
            time.sleep(0.25)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _owners() -> list[psutil.Process]:
    """The shell and the DVC process above this stage, and the flow above those."""
    owners = psutil.Process().parents()[:2] if "DVC_STAGE" in os.environ else []
    if owners and "dvc" in " ".join(owners[0].cmdline()[:3]).partition(" -c ")[0]:
        owners = owners[:1]  # the shell gave its place to this process
    try:
        return owners + [psutil.Process(int(pid)) for pid in os.environ.get(_OWNERS_VARIABLE, "").split()]
    except psutil.NoSuchProcess as error:
        raise TalismanError("The run that started this stage has ended. Start it again.") from error


@contextmanager
def guarded(workspace: Workspace, stage: str) -> Iterator[None]:
    """Run a stage alone in its workspace, and for no longer than whatever started it."""
    exit_with(_owners())
    if ERROR_FILE_VARIABLE in os.environ:  # the runner has silenced DVC, and parts the output by this line
        say(f"{STAGE_LINE}'{os.environ.get('DVC_STAGE', stage)}':")
    with locked(workspace.root, "stage"):
        note_started(workspace, stage)
        for leftover in workspace.cache.rglob(f".*{PARTIAL_SUFFIX}"):
            if leftover.is_file() and time.time() - leftover.stat().st_mtime > 3600:
                leftover.unlink()
        yield
