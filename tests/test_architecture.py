"""The layers themselves are checked by import-linter, in `make lint`."""

import sys
import tomllib

from tests.support import ROOT, run

SOURCES = [path for folder in ("talisman", "flows", "tasks") for path in (ROOT / folder).rglob("*.py")]


def module_of(path):
    return "talisman." + ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("talisman.")


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {module_of(path).rpartition(".")[0] for path in SOURCES} <= set(listed)


def test_torch_is_loaded_only_when_there_is_work_for_it():
    modules = ", ".join(["talisman.study.report", *map(module_of, (ROOT / "tasks").glob("[!_]*.py"))])
    program = f"import sys, talisman.cli.main, talisman.kinds, {modules}; print('torch' in sys.modules)"
    assert run(ROOT, sys.executable, "-c", program).strip() == "False"
