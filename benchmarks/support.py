"""Driving Talisman as its users do. The tests build on this too."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil
import pyarrow.parquet as pq

from talisman.data.tables import XYXY, Dataset
from talisman.workspace.create import update_settings

BIN = Path(sys.executable).parent
CONFIG = "faster_rcnn_r18_192"
FOLDERS = {"voc": "VOCdevkit", "bdd": "bdd100k"}

Environment = Mapping[str, str]
Result = TypeVar("Result")


def run(folder: Path, *command: object, fails: bool = False, env: Environment | None = None) -> str:
    """The command's output. It must succeed, or with `fails` end in a message and no traceback."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=folder,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert bool(done.returncode) == fails, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def talisman(folder: Path, *arguments: object, **options: Any) -> str:
    return run(folder, BIN / "talisman", *arguments, **options)


def dvc(folder: Path, *arguments: object, **options: Any) -> str:
    return run(folder, BIN / "dvc", *arguments, **options)


def picked_ids(file: Path) -> list[str]:
    return pq.read_table(file)["image_id"].to_pylist()


def batches(fleet: Path) -> list[list[str]]:
    return [picked_ids(file) for file in sorted(fleet.glob("batches/*/picks.parquet"))]


def make_study(folder: Path, dataset: Path, command: Callable[..., str] = talisman) -> None:
    """One round of gcmi for motorcycles, sized for a few generated scenes."""
    # `init` checks the split with the preset's sizes, for which so small a dataset has too few motorcycles.
    options = ["--target", "pedestrian", "--budget", 5, "--rounds", 1, "--strategies", "gcmi"]
    command(dataset.parent, "init", folder, "--dataset", dataset, *options, "--config", CONFIG)
    split = {"common_objects": 6, "rare_objects": 2, "query_objects": 3, "min_images": 0}
    update_settings(
        folder, {"targets": ["motorcycle"], "split": split, "train": {"epochs": 1}, "retrain": {"epochs": 1}}
    )


def write_coco(
    file: Path,
    dataset: Dataset,
    name: Callable[[dict[str, Any]], str] = lambda image: image["path"],
    attributes: bool = False,
) -> Path:
    """As a labelling tool would: with ids of its own, and classes in an order of its own."""
    images = dataset.images.to_pylist()[::-1]
    number = {image["image_id"]: 7 * place + 3 for place, image in enumerate(images)}
    category = {label: 90 - place for place, label in enumerate(dataset.classes)}
    annotations = []
    for place, box in enumerate(dataset.boxes.to_pylist()):
        x1, y1, x2, y2 = (box[corner] for corner in XYXY)
        annotations.append(
            {
                "id": place,
                "image_id": number[box["image_id"]],
                "category_id": category[box["label"]],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
        )
    entries = [
        {
            "id": number[each["image_id"]],
            "file_name": name(each),
            "attributes": dict(each["attributes"]) if attributes else {},
            "width": each["width"],
            "height": each["height"],
        }
        for each in images
    ]
    categories = [{"id": place, "name": label} for label, place in category.items()]
    file.write_text(json.dumps({"images": entries, "annotations": annotations, "categories": categories}))
    return file


def wait_for(condition: Callable[[], Result], seconds: float = 120, every: float = 0.05) -> Result:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def started(
    folder: Path, *command: object, env: Environment | None = None, log: str = "started.log"
) -> Iterator[psutil.Popen]:
    """A process in the background, with its output in `process.log`. It and its children end with the block."""
    with (folder / log).open("w") as output:
        process = psutil.Popen(
            [str(part) for part in command],
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    process.log = folder / log
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def stage_process(parent: psutil.Process, stage: str) -> psutil.Process | None:
    """The process of that DVC stage under `parent`, if it is running."""
    with suppress(psutil.Error):
        for child in parent.children(recursive=True):
            if child.cmdline()[2:4] == ["stage", stage] and child.cmdline()[1].endswith("talisman"):
                return child
    return None


def all_ended(processes: Sequence[psutil.Process]) -> bool:
    def ended(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return wait_for(lambda: all(map(ended, processes)), seconds=40)


@contextmanager
def serving(workspace: Path, scratch: Path) -> Iterator[tuple[psutil.Popen, Environment]]:
    """`talisman serve` on a port and database of its own. Yields it, and the environment that reaches it."""
    port = free_port()
    env = {"PREFECT_HOME": str(scratch / "prefect")}
    with started(workspace, BIN / "talisman", "serve", "--port", port, env=env) as process:
        url = f"http://127.0.0.1:{port}/api"

        def ready() -> bool:
            assert process.poll() is None, process.log.read_text()
            return (
                listens(port) and httpx.get(f"{url}/deployments/name/talisman/round", timeout=60).is_success
            )

        wait_for(ready, every=0.5)
        yield process, {**env, "PREFECT_API_URL": url}


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)
