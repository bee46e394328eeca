"""Running DVC as a subprocess that never outlives its caller."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from talisman.support.errors import TalismanError
from talisman.support.progress import say
from talisman.workspace.create import restore_pipeline
from talisman.workspace.guard import owned_by_this_process
from talisman.workspace.layout import Workspace
from talisman.workspace.ownership import refuse_foreign_files

_CHATTER = (
    "> env PATH",
    "Updating lock",
    "Generating lock",
    "To track",
    "To enable",
    "\tgit add",
    "\tdvc config",
    "Use `dvc push`",
    "Data and pipelines are up to date",
)


class StageDiedError(TalismanError):
    """A stage ended without saying why, as when it is killed. Running it again may well work."""


def run_dvc(workspace: Workspace, arguments: Sequence[str], log: Callable[[str], None] = say) -> None:
    restore_pipeline(workspace)
    refuse_foreign_files(workspace)
    _mend_after_kill(workspace)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "DVC_NO_ANALYTICS": "1",
        **owned_by_this_process(),
    }
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "dvc", "--wait-for-lock", *arguments],
        cwd=workspace.root,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    ours, theirs = [], []
    try:
        assert process.stdout
        for line in map(str.rstrip, process.stdout):
            if line.startswith("Error: "):
                ours.append(line.removeprefix("Error: "))
            elif line.startswith("ERROR: "):
                theirs.append(line.removeprefix("ERROR: "))
            elif line and not line.startswith(_CHATTER):
                log(line)
        process.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if process.returncode and ours:
        raise TalismanError(ours[0])
    if process.returncode:
        cause = theirs[-1] if theirs else "it was killed"
        raise StageDiedError(f"DVC stopped: {cause}. Finished work is kept; run again to continue.")


def reproduce_stage(workspace: Workspace, stage: str, log: Callable[[str], None] = say) -> None:
    run_dvc(workspace, ["repro", "--single-item", stage], log)


def outdated(workspace: Workspace) -> set[str]:
    """The stages whose own deps, params or outs have changed."""
    lines: list[str] = []
    run_dvc(workspace, ["status", "--json"], lines.append)
    return set(json.loads(lines[-1]))


def _mend_after_kill(workspace: Workspace) -> None:
    """DVC refuses to start if a kill cut this file short, or if a dead holder's pid has been given out again."""
    lock = workspace.root / ".dvc/tmp/rwlock"
    with suppress(FileNotFoundError):
        text = lock.read_text()
        holders = {int(pid) for pid in re.findall(r'"pid": (\d+)', text)}
        if not text.endswith("}") or (holders and not any(map(_is_dvc, holders))):
            lock.unlink()


def _is_dvc(pid: int) -> bool:
    try:
        return "dvc" in " ".join(psutil.Process(pid).cmdline())
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
