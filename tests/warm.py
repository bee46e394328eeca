"""Commands without their start-up: `talisman`, `dvc` and each stage are forked with their libraries loaded.

A stage spends seconds importing torch and MMDetection, and a fraction of one on a test's few images. So each
test worker keeps one process that has imported them. Every command is still a process of its own, running
the real code. `pytest --cold` starts them all afresh instead.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
import traceback
from functools import cache, partial
from pathlib import Path

from benchmarks import support

# Neither CUDA nor macOS's libraries survive a fork.
is_on = sys.platform == "linux" and not shutil.which("nvidia-smi")
_PRELOADED = ("talisman.accel", "talisman.detection", "talisman.tasks", "talisman.cli")
_one_at_a_time = threading.Lock()


def run(folder, *command, fails=False, env=None):
    """As `benchmarks.support.run`. With `env` the start is cold, since libraries read theirs on import."""
    if env is not None or not is_on:
        return support.run(folder, *command, fails=fails, env=env)
    with _one_at_a_time:
        request = [str(folder), list(map(str, command)), fails, dict(os.environ)]
        print(json.dumps(request), file=_server().stdin, flush=True)
        passed, output = json.loads(_server().stdout.readline())
    assert passed, output
    return output


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-m", "tests.warm"], cwd=Path(__file__).parents[1], **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.disable()
    for package in map(importlib.import_module, _PRELOADED):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in ("dvc.cli.parser", "dvc.repo.reproduce", "dvc.repo.index", "dvc.parsing", "scmrepo.git"):
        importlib.import_module(name)
    subprocess.Popen = _Forking
    for line in requests:
        folder, command, fails, environment = json.loads(line)
        os.environ.clear()
        os.environ.update(environment)
        try:
            reply = [True, support.run(folder, *command, fails=fails)]
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            reply = [False, str(error)]
        print(json.dumps(reply), file=replies, flush=True)


class _Forking(subprocess.Popen):
    """Where the child would load Python anew, it runs the program in the Python that it already is."""

    def __init__(self, args, *more, **options):
        if not isinstance(args, str) and (found := _program(list(map(os.fsdecode, args)))):
            sys.stdout.flush()
            options["preexec_fn"] = partial(_become, *found, dict(options.get("env") or os.environ))
        super().__init__(args, *more, **options)


def _program(command):
    """How to run a command here, and its `sys.argv`. None for one that is not Talisman's or DVC's."""
    if "-c" in command and "talisman stage " in command[-1]:  # DVC's shell
        command = [str(support.BIN / "talisman"), *shlex.split(command[-1].rpartition("talisman ")[2])]
    if Path(command[0]) in (support.BIN / "talisman", support.BIN / "dvc"):
        return partial(runpy.run_path, command[0]), command
    if command[0] == sys.executable and command[1].endswith("run_rounds.py"):
        return partial(runpy.run_path, command[1]), command[1:]
    if (module := "talisman.workspace.dvc_process") in command:
        return partial(runpy.run_module, module), command[command.index(module) :]
    return None


def _become(program, arguments, environment):
    code = 1
    try:
        gc.freeze()  # what the parent left is never collected, so none of it closes a descriptor in use again
        gc.enable()
        os.closerange(3, 2**16)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv = arguments
        program(run_name="__main__")
        code = 0
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


if __name__ == "__main__":
    _serve()
