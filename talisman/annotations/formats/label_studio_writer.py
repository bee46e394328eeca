"""Writing Label Studio's tasks. The picture travels inside the task, so it needs no access to any storage."""

import json
from collections.abc import Iterator
from pathlib import Path

from talisman.annotations.handout import IMAGE_ID_KEY, Handout, Item, Row, xywh
from talisman.annotations.label_studio_interface import HINT_KEY, HINT_PICTURE_KEY, Interface
from talisman.media.drawing import data_url, picture, plain_copy
from talisman.support.files import write_text
from talisman.support.progress import track

MODEL_VERSION = "talisman"
_PART_BYTES = 100 * 2**20  # Label Studio takes 250 MiB at once, and a proxy in front of it may take less


def write(handout: Handout, folder: Path) -> None:
    """`tasks.json`, further parts if that would be too large, and the interface that shows them."""
    interface = Interface.new(handout)
    for number, tasks in enumerate(task_lists(handout, interface, _PART_BYTES), start=1):
        write_text(folder / ("tasks.json" if number == 1 else f"tasks-{number}.json"), json.dumps(tasks))
    write_text(folder / "labeling_config.xml", interface.config)


def task_lists(
    handout: Handout, interface: Interface, most_bytes: int, model_version: str = MODEL_VERSION
) -> Iterator[list[Row]]:
    """The tasks, in lists whose JSON has up to `most_bytes`. A larger task gets a list of its own."""
    part: list[Row] = []
    size = 0
    for item in track(handout.items(), "Preparing tasks", handout.images.num_rows):
        task, results = _task(item, interface), _results(item, interface)
        if handout.is_labeled:
            task["annotations"] = [{"result": results}]
        elif results:
            task["predictions"] = [{"model_version": model_version, "result": results}]
        own = len(json.dumps(task)) + len(", ")
        if part and size + own > most_bytes:
            yield part
            part, size = [], 0
        part.append(task)
        size += own
    yield part


def _task(item: Item, interface: Interface) -> Row:
    """A hint is data beside the picture and no region on it, so no annotation can take it over."""
    data = interface.data(data_url(plain_copy(item.path), "jpeg"))
    data |= {IMAGE_ID_KEY: item.image_id, "talisman_name": item.name}
    if item.pick:
        data |= {"talisman_rank": item.pick["rank"], HINT_KEY: item.hint}
        if HINT_PICTURE_KEY in data:
            data[HINT_PICTURE_KEY] = picture(item.path, item.hint_box, side=480)
    # `meta` can be listed without fetching the picture.
    return {"data": data, "meta": {IMAGE_ID_KEY: item.image_id}, "predictions": []}


def _results(item: Item, interface: Interface) -> list[Row]:
    results = []
    for number, box in enumerate(item.boxes):
        per_cent = xywh(box, item.width / 100, item.height / 100)
        value = dict(zip(("x", "y", "width", "height"), per_cent, strict=True))
        about = {"original_width": item.width, "original_height": item.height}
        about |= {"score": box["score"]} if "score" in box else {}
        results += [{**result, **about} for result in interface.results(box["label"], value, f"box{number}")]
    return results
