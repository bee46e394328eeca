"""`talisman run` with no server named, on a stand-in for the stages."""

import sqlite3
import sys

from tests.support import run

PROGRAM = """
import sys
from pathlib import Path
from talisman.flows.alongside import Relay
from talisman.support.errors import TalismanError

def failing():
    yield "last words"
    raise TalismanError("it broke")

class Place:
    root, cache = Path.cwd(), Path.cwd() / ".talisman"

    def run_rounds(self, observer):
        observer.stage("fingerprint", ["hashed"])
        observer.summary("round-0", "a table")
        if sys.argv[1] == "work":
            observer.stage("train", ["epoch 1"])
            observer.stage("evaluate", failing())

try:
    Relay(Place()).run()
except TalismanError as error:
    print(error)
print("prefect" in sys.modules)
"""


def test_nothing_to_do_needs_no_prefect(tmp_path):
    assert run(tmp_path, sys.executable, "-c", PROGRAM, "idle").split() == ["hashed", "False"]


def test_prefect_catches_up_with_stages_that_ended_before_it_started(tmp_path):
    said = run(tmp_path, sys.executable, "-c", PROGRAM, "work")
    assert said.splitlines() == ["hashed", "epoch 1", "last words", "it broke", "True"]
    database = sqlite3.connect(tmp_path / ".talisman/prefect/prefect.db")
    assert database.execute("select state_type from flow_run").fetchall() == [("FAILED",)]
    assert database.execute("select key, data from artifact where key is not null").fetchall() == [
        ("round-0", '"a table"')
    ]
    assert {("epoch 1",), ("last words",)} <= set(database.execute("select message from log"))
