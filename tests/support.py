"""Driving Talisman as its users do."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet as pq

from talisman.data.split import draw_query
from talisman.data.tables import XYXY
from talisman.data.targets import Target
from talisman.workspace.create import update_settings

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
CONFIG = "faster_rcnn_r18_192"


def run(folder, *command, fails=False, env=None):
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


def talisman(folder, *arguments, **options):
    return run(folder, BIN / "talisman", *arguments, **options)


def dvc(folder, *arguments, **options):
    return run(folder, BIN / "dvc", *arguments, **options)


def stages_run(output):
    """The stages that DVC ran, less the two that always do."""
    return set(re.findall(r"Running stage '(.+)'", output)) - {"fingerprint", "snapshot"}


def status(folder):
    return json.loads(talisman(folder, "status", "--json"))


def picked_ids(file):
    return pq.read_table(file)["image_id"].to_pylist()


def make_study(folder, dataset, command=BIN / "talisman"):
    # `init` checks the split with the preset's sizes, for which so small a dataset has too few motorcycles.
    options = [
        "--target",
        "pedestrian",
        "--budget",
        5,
        "--rounds",
        1,
        "--strategies",
        "gcmi",
        "--config",
        CONFIG,
    ]
    run(dataset.parent, command, "init", folder, "--dataset", dataset, *options)
    split = {"common_objects": 6, "rare_objects": 2, "query_objects": 3, "min_images": 0}
    update_settings(
        folder, {"targets": ["motorcycle"], "split": split, "train": {"epochs": 1}, "retrain": {"epochs": 1}}
    )


def write_coco(file, dataset, name=lambda image: image["path"], attributes=False):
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


def wait_for(condition, seconds=120, every=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def refusing_server(code):
    """The URL of a server that answers every request with that status."""

    class Refuse(BaseHTTPRequestHandler):
        def parse_request(self):
            super().parse_request()
            self.send_error(code)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def started(folder, *command, env=None, log="started.log"):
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


def stage_process(parent, stage):
    """The process of that DVC stage under `parent`, if it is running."""
    with suppress(psutil.Error):
        for child in parent.children(recursive=True):
            if child.cmdline()[2:4] == ["stage", stage] and child.cmdline()[1].endswith("talisman"):
                return child
    return None


def all_ended(processes):
    def ended(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return wait_for(lambda: all(map(ended, processes)), seconds=40)


@contextmanager
def serving(workspace, scratch):
    """`talisman serve` on a port and database of its own. Yields it, and the environment that reaches it."""
    port = free_port()
    env = {"PREFECT_HOME": str(scratch / "prefect"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with started(workspace, BIN / "talisman", "serve", "--port", port, env=env) as process:
        url = f"http://127.0.0.1:{port}/api"

        def ready():
            assert process.poll() is None, process.log.read_text()
            return (
                listens(port) and httpx.get(f"{url}/deployments/name/talisman/round", timeout=60).is_success
            )

        wait_for(ready, every=0.5)
        yield process, {**env, "PREFECT_API_URL": url}


def make_fleet(folder, street, *options):
    """With its inbox of 20 images, and its query of three trucks, inside it."""
    query = draw_query(street, [Target("truck")], 3, seed=0)
    for name, paths in (
        ("inbox", list(street.without(query.image_ids).paths.values())[:20]),
        ("query", query.paths.values()),
    ):
        (folder / name).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, folder / name)
    write_coco(folder / "query/query.json", query, lambda image: Path(image["path"]).name)
    talisman(folder, "init", ".", "--inbox", "inbox", "--query", "query/query.json", "--budget", 6, *options)


def batches(fleet):
    return [picked_ids(file) for file in sorted(fleet.glob("batches/*/picks.parquet"))]


def write_clip(file, pictures):
    """Two frames a second."""
    import av
    from PIL import Image

    file.parent.mkdir(exist_ok=True)
    with av.open(file, "w") as clip:
        stream = clip.add_stream("mpeg4", rate=2, width=256, height=160)
        for picture in pictures:
            clip.mux(stream.encode(av.VideoFrame.from_image(Image.open(picture))))
        clip.mux(stream.encode())
