import ast
import sys
import tomllib

from tests.support import ROOT, run

LAYERS = ["talisman.cli", "talisman.flows", "talisman.tasks", "talisman"]  # each imports only those after it
SOURCES = [path for folder in ("talisman", "flows", "tasks") for path in (ROOT / folder).rglob("*.py")]


def module_of(path):
    return "talisman." + ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("talisman.")


def layer_of(module):
    return next(place for place, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for path in SOURCES:
        module = module_of(path)
        for name in imports_of(path):
            package = name.partition(".")[0]
            upwards = package == "talisman" and layer_of(name) < layer_of(module)
            orchestration = package in ("prefect", "dvc") and LAYERS[layer_of(module)] == "talisman"
            mmdetection = package in ("mmdet", "mmcv", "mmengine") and not module.startswith(
                "talisman.detection."
            )
            if upwards or orchestration or mmdetection:
                wrong.append((module, name))
    assert wrong == []


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {module_of(path).rpartition(".")[0] for path in SOURCES} <= set(listed)


def test_torch_is_loaded_only_when_there_is_work_for_it():
    modules = ", ".join(module_of(path) for path in (ROOT / "tasks").glob("[!_]*.py"))
    program = (
        f"import sys, talisman.cli.main, talisman.reporting.report, {modules}; print('torch' in sys.modules)"
    )
    assert run(ROOT, sys.executable, "-c", program).strip() == "False"
