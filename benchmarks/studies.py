"""Real study workspaces on the VOC and BDD100K samples, which the benchmarks share."""

import argparse
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from talisman.kinds import open_workspace
from talisman.study.setup import start_study
from talisman.support.files import read_json
from talisman.workspace.create import update_settings
from talisman.workspace.layout import Step, Workspace

FOLDERS = {"voc": "VOCdevkit", "bdd": "bdd100k"}
TARGETS = {"voc": ["boat", "bottle"], "bdd": ["pedestrian@timeofday=night"]}
SEEDS = [0, 1, 2]
_STRATEGIES = {"detector": ["flmi", "gcmi", "random", "targeted-entropy"], "dinov2": ["gcmi"]}


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="holds VOCdevkit/ and bdd100k/")
    options.add_argument(
        "--out", type=Path, default=Path("build/benchmarks"), help="finished work is kept here"
    )
    options.add_argument("--datasets", nargs="+", choices=FOLDERS, default=list(FOLDERS))
    return options


def study(
    arguments: argparse.Namespace, dataset: str, embedder: str, targets: Sequence[str] = (), name: str = ""
) -> Workspace:
    """A `cpu` study with its default settings. A dataset's studies share a DVC cache and a vector store."""
    shared = arguments.out.absolute() / dataset
    folder = shared / (name or embedder)
    if not (folder / "params.yaml").exists():
        source = arguments.data / FOLDERS[dataset]
        start_study(
            folder,
            source,
            targets or TARGETS[dataset],
            "cpu",
            2,
            _STRATEGIES[embedder],
            SEEDS,
            embedder=embedder,
        )
        update_settings(folder, {"store": {"location": str(shared / "store")}})
        dvc(open_workspace(folder), "cache", "dir", str(shared / "cache"))
    return open_workspace(folder)


def dvc(workspace: Workspace, *arguments: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "dvc", *arguments], cwd=workspace.root, check=True, stdout=sys.stderr
    )


def reproduce(workspace: Workspace, steps: Iterable[Step], stage: str = "evaluate") -> list[dict[str, Any]]:
    """Run each step up to `label` or `evaluate`, and return what that stage measured."""
    steps = list(steps)
    dvc(workspace, "repro", *(step.stage(stage) for step in steps))
    return [
        read_json(workspace.run(step) / ("yield.json" if stage == "label" else "metrics.json"))
        for step in steps
    ]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)
