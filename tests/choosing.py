"""Which tests run, and in what order.

`pytest --quick` leaves out each test that starts a Python process: the CLI, DVC, Prefect or Ray.
Nothing is marked by hand. A test, or the fixture that it waits for, is skipped as it tries to start one.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests import warm

_PROGRAMS = re.compile(r"python[\d.]*|talisman|dvc|prefect|ray|weed|gcs_server|label-studio.sh")
_LONGEST = {"test_prefect.py", "test_week.py", "test_interruptions.py"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that start a Python process")
    parser.addoption("--cold", action="store_true", help="start each command afresh; see tests/warm.py")
    parser.addoption("--record-golden", action="store_true", help="write tests/released/golden.json anew")


def pytest_configure(config):
    warm.is_on &= not config.getoption("--cold")


def pytest_collection_finish(session):
    if session.config.getoption("--quick"):
        sys.addaudithook(_skip_on_start)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the workers finish together."""
    items.sort(key=lambda item: (item.path.name not in _LONGEST, item.path.parent.name != "pipeline"))


def _skip_on_start(event, arguments):
    is_start = event == "subprocess.Popen" and "PYTEST_CURRENT_TEST" in os.environ
    if is_start and any(_PROGRAMS.fullmatch(Path(os.fsdecode(part)).name) for part in arguments[1][:2]):
        pytest.skip("starts a process")
