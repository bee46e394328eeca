"""Match labels that came back from a labelling tool with the images that were handed out."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from talisman.datasets.boxes import Placed, box_table, made_upright
from talisman.datasets.images import UnreadableImageError
from talisman.datasets.names import closest_paths, loose_name, spellings
from talisman.datasets.records import Labels, Record, notes_of
from talisman.datasets.tables import Dataset, rows_by_image, rows_except, rows_of
from talisman.errors import TalismanError

_IMAGE_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")


@dataclass(frozen=True)
class Imported:
    dataset: Dataset  # the images whose status is "labeled" or "empty"
    prelabels: pa.Table  # the boxes of those whose status is "prelabeled"
    status: dict[str, str]  # image_id -> a record's status, or "prelabeled"
    updated_at: dict[str, datetime]  # for the images whose format says
    unknown: list[str]  # names that fit no image
    notes: list[str]


def match_images(labels: Labels, known: pa.Table, finished: bool = False) -> Imported:
    """`known` is an IMAGES table. An ambiguous name or a contradiction is an error, and nothing matches.

    With `finished`, an image with no boxes is empty, and pre-labels are accepted labels.
    """
    rows = {image_id: positions[0] for image_id, positions in rows_by_image(known).items()}
    index = _Index(known, labels.source)
    matched: dict[str, Record] = {}
    unknown = []
    for record in labels.images:
        image_id = index.find(record)
        if image_id is None:
            unknown.append(record.name)
        elif record.disputed:
            raise TalismanError(
                f"{labels.source}: people labelled {record.name} differently. In Label Studio, mark one "
                "annotation as ground truth or delete the others, and export again."
            )
        else:
            matched[image_id] = _agreed(matched.get(image_id, record), record, labels.source)

    counts = labels.counts.copy()
    status: dict[str, str] = {image_id: _status(record) for image_id, record in matched.items()}
    if finished:
        vouched = {"unmarked": "empty", "prelabeled": "labeled"}
        status = {image_id: vouched.get(state, state) for image_id, state in status.items()}
    placed = [
        _place(record, known.slice(rows[image_id], 1).to_pylist()[0], labels.source, counts)
        for image_id, record in matched.items()
        if status[image_id] in ("labeled", "prelabeled")
    ]
    boxes = box_table(placed, counts)
    # An image whose every box was dropped is not thereby known to be empty.
    for image_id in {image.image_id for image in placed}.difference(boxes["image_id"].to_pylist()):
        status[image_id] = "unmarked"
    done = [rows[image_id] for image_id, state in status.items() if state in ("labeled", "empty")]
    images = known.take(pa.array(done, pa.int64()))
    return Imported(
        Dataset(images, rows_of(boxes, images["image_id"])),
        rows_except(boxes, images["image_id"]),
        status,
        {image_id: record.updated_at for image_id, record in matched.items() if record.updated_at},
        unknown,
        notes_of(counts),
    )


class _Index:
    def __init__(self, known: pa.Table, source: str) -> None:
        self._source = source
        self._id_at = dict(zip(known["path"].to_pylist(), known["image_id"].to_pylist(), strict=True))
        self._ids = set(known["image_id"].to_pylist())
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._loose: dict[str, list[str]] = defaultdict(list)
        for path in self._id_at:
            self._exact[posixpath.basename(path)].append(path)
            self._loose[loose_name(posixpath.basename(path))].append(path)

    def find(self, record: Record) -> str | None:
        if record.image_id:
            return record.image_id if record.image_id in self._ids else None
        names = [spelling for name in record.names for spelling in spellings(name)]
        for name in names:
            if ids := self._ids.intersection(_IMAGE_ID.findall(name.lower())):
                return self._only(ids, record, sorted(ids))
        for name in names:
            file = posixpath.basename(name)
            if paths := closest_paths(name, self._exact.get(file) or self._loose.get(loose_name(file), [])):
                return self._only({self._id_at[path] for path in paths}, record, paths)
        return None

    def _only(self, ids: set[str], record: Record, candidates: list[str]) -> str:
        if len(ids) > 1:
            raise TalismanError(
                f"{self._source}: {record.name} could be {' or '.join(candidates[:3])}. Add its folder "
                "to its name, or label the exported copies, whose names are unique."
            )
        return ids.pop()


def _status(record: Record) -> str:
    return "prelabeled" if record.prelabels_only else record.status


def _agreed(earlier: Record, later: Record, source: str) -> Record:
    """One image may be in two tasks. A task that no one finished contradicts nothing."""
    undecided = ("untouched", "unmarked", "prelabeled")
    if _status(later) in undecided:
        return earlier
    same = earlier.status == later.status and sorted(earlier.boxes) == sorted(later.boxes)
    if same or _status(earlier) in undecided:
        return later
    raise TalismanError(
        f"{source} labels one image twice, differently: as {earlier.name} and as {later.name}. "
        "Delete one of them and export again."
    )


def _place(record: Record, image: dict, source: str, counts: Counter[str]) -> Placed:
    size = (image["width"], image["height"])
    try:
        record = made_upright(record, image["path"], size, counts)
        sideways = size[0] != size[1] and record.size == size[::-1]
    except UnreadableImageError:
        sideways = True
    if sideways:
        raise TalismanError(
            f"{source}: {record.name} was labelled on its side, and the image {image['path']} does not say "
            "which way it was turned. Label the exported copy, which is upright."
        )
    return Placed(record, image["image_id"], size)
