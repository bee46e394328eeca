"""Driving Talisman as its users do."""

import json
import re
import shutil
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks import support
from benchmarks.support import (  # noqa: F401  (the tests take these from here)
    BIN,
    CONFIG,
    all_ended,
    batches,
    free_port,
    listens,
    picked_ids,
    run,
    serving,
    stage_process,
    started,
    wait_for,
    write_coco,
)
from talisman.annotations.handout import xywh
from talisman.data.split import draw_query
from talisman.data.targets import Target
from talisman.workspace.create import update_settings
from tests import warm

ROOT = Path(__file__).parent.parent
TINY = ROOT / "tests/tiny_detector.py"
ROUNDS = [sys.executable, ROOT / "tests/run_rounds.py"]


def talisman(folder, *arguments, **options):
    return warm.run(folder, BIN / "talisman", *arguments, **options)


def dvc(folder, *arguments, **options):
    return warm.run(folder, BIN / "dvc", *arguments, **options)


def run_rounds(folder, **options):
    """`talisman run`, less Prefect."""
    return warm.run(folder, *ROUNDS, **options)


def make_study(folder, dataset, command=talisman):
    """With a detector that learns nothing."""
    support.make_study(folder, dataset, command)
    shutil.copy(TINY, folder / "tiny.py")
    update_settings(folder, {"detector": {"config": "tiny.py"}})


def stages_run(output):
    """The stages that DVC ran, less the two that always do."""
    return set(re.findall(r"Running stage '(.+)'", output)) - {"fingerprint", "snapshot"}


def status(folder):
    return json.loads(talisman(folder, "status", "--json"))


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


def write_predictions(folder, dataset, classes, score=0.9):
    """The dataset's boxes as Ultralytics' text: an image with none gets no file."""
    (folder / "labels").mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(classes))
    images = {image["image_id"]: image for image in dataset.images.to_pylist()}
    for box in dataset.boxes.to_pylist():
        image = images[box["image_id"]]
        x, y, width, height = xywh(box, image["width"], image["height"])
        with (folder / "labels" / f"{Path(image['path']).stem}.txt").open("a") as file:
            file.write(
                f"{classes.index(box['label'])} {x + width / 2} {y + height / 2} {width} {height} {score}\n"
            )
    return folder
