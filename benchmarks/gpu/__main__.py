import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gpu import __doc__, rates, results
from benchmarks.gpu.setting import Finding, Setting, device_name
from benchmarks.speed.measure import isolated
from benchmarks.support import print_table
from talisman.support.progress import say

Check = Callable[[Setting], list[Finding]]
_TIMED = {check.__name__: check for check in (rates.rates, rates.feeding)}
_UNTIMED = {check.__name__: check for check in (results.tests, results.vectors, results.picks, results.paper)}


def _run(check: Check, setting: Setting) -> list[Finding]:
    """In a process of its own, so that one check's failure costs no other."""
    started = time.monotonic()
    try:
        findings = isolated(check, setting)
    except Exception as error:
        traceback.print_exc()
        findings = [Finding(check.__name__, type(error).__name__, "no error", False)]
    say(f"{check.__name__}, in {time.monotonic() - started:.0f} s:")
    for finding in findings:
        say(f"  {finding.what}: {finding.found}")
    return findings


def main() -> None:
    options, names = argparse.ArgumentParser(description=__doc__), [*_TIMED, *_UNTIMED]
    options.add_argument("--checks", nargs="+", choices=names, default=names)
    options.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses it, smaller"
    )
    arguments, started = options.parse_args(), time.monotonic()
    if not (name := isolated(device_name, arguments.device)):
        sys.exit("torch sees no GPU. Install a CUDA build of torch, on a machine that has one.")
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(4 if arguments.device == "cuda" else 1) as threads,
    ):
        setting = Setting.generate(Path(folder), arguments.device)
        timed, untimed = (
            [each[key] for key in each if key in arguments.checks] for each in (_TIMED, _UNTIMED)
        )
        found = [_run(check, setting) for check in timed]
        found += threads.map(_run, untimed, [setting] * len(untimed))
    findings = [finding for each in found for finding in each]
    verdicts = {True: "yes", False: "NO", None: ""}
    print(f"{name}, {len(os.sched_getaffinity(0))} cores, {time.monotonic() - started:.0f} s")
    print_table(["check", "found", "goal", "met"], [[*each[:3], verdicts[each.is_met]] for each in findings])
    sys.exit(any(each.is_met is False for each in findings))


if __name__ == "__main__":
    main()
