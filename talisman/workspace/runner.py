"""All dealings with DVC. It runs in a process of its own, which never outlives its caller."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from itertools import groupby

import psutil

from talisman.support.errors import ERROR_FILE_VARIABLE, TalismanError
from talisman.support.locks import locked
from talisman.workspace.create import link_command, restore_pipeline
from talisman.workspace.guard import STAGE_LINE, owned_by_this_process
from talisman.workspace.layout import Observer, Workspace
from talisman.workspace.ownership import note_started, refuse_foreign_files


def reproduce(workspace: Workspace, stages: Sequence[str], observer: Observer) -> None:
    """Run those of the stages that are out of date, in that order."""
    running = ""

    def stage_of(line: str) -> str:
        nonlocal running
        running = line.removeprefix(STAGE_LINE)[1:-2] if line.startswith(STAGE_LINE) else running
        return running

    with closing(_run_dvc(workspace, ["repro", "--single-item", *stages])) as output:
        for stage, lines in groupby(output, stage_of):
            observer.stage(stage or "dvc", lines)


def outdated(workspace: Workspace) -> set[str]:
    """The stages whose own deps, params or outs have changed."""
    from talisman.workspace.fingerprints import write_fingerprints  # slow to import, for a plain run

    restore_pipeline(workspace)
    refuse_foreign_files(workspace)
    with locked(workspace.root, "stage"):  # here, since starting DVC for it would take a second
        note_started(workspace, "fingerprint")
        write_fingerprints(workspace)
    return set(json.loads(list(_run_dvc(workspace, ["status", "--json"]))[-1]))


def _run_dvc(workspace: Workspace, arguments: Sequence[str]) -> Generator[str, None, None]:
    """What the stages print. Whichever of them or DVC fails first leaves its message in a file."""
    restore_pipeline(workspace)
    refuse_foreign_files(workspace)
    link_command(workspace.root)
    _mend_after_kill(workspace)
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as error_file:
        environment = {
            **os.environ,
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            "DVC_NO_ANALYTICS": "1",
            ERROR_FILE_VARIABLE: error_file.name,
            **owned_by_this_process(),
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "talisman.workspace.dvc_process", "--wait-for-lock", *arguments],
            cwd=workspace.root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        try:
            yield from filter(None, map(str.rstrip, process.stdout or ()))
            process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.returncode:
            raise TalismanError(
                error_file.read() or "DVC was killed. Finished work is kept; run again to continue."
            )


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
