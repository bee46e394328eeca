"""Ultralytics' `save_txt`: a file for each image with a detection, of `class x y w h [score] [track]`."""

import posixpath
from collections import Counter
from typing import NamedTuple

import numpy as np

from talisman.annotations.formats.common import mistake, number
from talisman.annotations.tree import Tree
from talisman.detection.predictions.classes import is_class_list, model_classes
from talisman.detection.predictions.matching import name_of_file
from talisman.detection.predictions.records import Detection, Hints, ImageRecord, Run
from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.scan import suffix_of

_LARGEST_FRACTION = 2  # a box may cross the edge, but a value beyond this is in pixels
_MOST_OVERLAP = 0.7  # within one run, NMS leaves no two boxes of a class that overlap more


class _Row(NamedTuple):
    detection: Detection
    columns: int
    may_have_score: bool  # a sixth number of exactly 1 is a score or a track


def text_files(tree: Tree, files: list[str]) -> list[str]:
    """Those of `files` that lie in a folder of predictions."""
    texts = [file for file in files if suffix_of(file) == ".txt" and not is_class_list(file)]
    folders: set[str] = set()
    for file in texts:
        folder = posixpath.dirname(file)
        if folder not in folders and (folder.endswith("/labels") or _holds_rows(tree, file)):
            folders.add(folder)
    return [file for file in texts if posixpath.dirname(file) in folders or file == tree.given]


def _holds_rows(tree: Tree, file: str) -> bool:
    words = next(filter(None, tree.lines(file)), "").split()
    return not words or (len(words) >= 5 and words[0].replace(".", "").isdigit())


def read(tree: Tree, folder: str, files: list[str], hints: Hints) -> Run:
    """`folder` holds all of `files`. Classes count from 0 in every version."""
    counts: Counter[str] = Counter()
    rows = {}
    for file in files:
        written = [_row(line, file, f"line {at}") for at, line in enumerate(tree.lines(file), 1) if line]
        rows[file] = _last_run(written)
        counts["files that a rerun appended to, whose last run was read"] += len(rows[file]) < len(written)
    every_row = [row for each in rows.values() for row in each]
    has_scores = not every_row or (
        all(row.may_have_score for row in every_row)
        and any(row.columns == 7 or row.detection.score < 1 for row in every_row)
    )
    images = [
        ImageRecord(
            name_of_file(file),
            [row.detection if has_scores else row.detection._replace(score=1.0) for row in each],
            (1, 1),
        )
        for file, each in rows.items()
    ]
    # With `save`, every image that was run is drawn beside `labels`, whether or not anything was found.
    run_folder = posixpath.dirname(folder)
    beside = tree.entries(run_folder) if folder.endswith("/labels") else {}
    drawings = [f"{run_folder}/{name}" for name in beside if suffix_of(name) in IMAGE_SUFFIXES]
    classes = model_classes(tree, folder, hints.classes)
    return Run("Ultralytics text", images, classes, has_scores, drawings, counts)


def _row(line: str, file: str, place: str) -> _Row:
    values = [number(word, file, place) for word in line.split()]
    if not 5 <= len(values) <= 7 or (len(values) == 7 and not values[6].is_integer()):
        raise mistake(
            file,
            place,
            "expected `class x y width height [score] [track]`; outlines and keypoints are not read",
        )
    class_id, x, y, width, height, score = [*values, 1.0][:6]
    if not class_id.is_integer():
        raise mistake(file, place, f"{class_id:g} is not the number of a class")
    if not all(abs(value) <= _LARGEST_FRACTION for value in (x, y, width, height)):
        raise mistake(file, place, "the box is not in fractions of the image's size, from 0 to 1")
    is_track = len(values) == 6 and score > 1 and score.is_integer()
    if not (is_track or 0 <= score <= 1):
        raise mistake(file, place, f"{score:g} is neither a score from 0 to 1 nor a track's number")
    corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return _Row(
        Detection(int(class_id), corners, min(score, 1)), len(values), len(values) > 5 and not is_track
    )


def _last_run(rows: list[_Row]) -> list[_Row]:
    """A run writes its boxes surest first. Where the order breaks and the boxes come again, another began."""
    start = len(rows) - 1
    while start > 0 and _may_follow(rows[start - 1], rows[start]):
        start -= 1
    if start > 0 and _finds_the_same(rows[:start], rows[start:]):
        rows = rows[start:]
    return list({(row.detection.class_id, row.detection.xyxy): row for row in rows}.values())


def _may_follow(earlier: _Row, later: _Row) -> bool:
    return earlier.columns == later.columns and earlier.detection.score >= later.detection.score


def _finds_the_same(earlier: list[_Row], later: list[_Row]) -> bool:
    """Whether most boxes of each side have a twin on the other, or most of the shorter if both are in order."""
    first, second = (np.array([row.detection.xyxy for row in rows]) for rows in (earlier, later))
    low, high = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    shared = (high - low).clip(0).prod(-1)
    first_area, second_area = ((boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (first, second))
    twins = shared > _MOST_OVERLAP * (first_area[:, None] + second_area - shared)
    twins &= np.equal.outer(*([row.detection.class_id for row in rows] for rows in (earlier, later)))
    shares = twins.any(1).mean(), twins.any(0).mean()
    in_order = all(map(_may_follow, earlier, earlier[1:]))
    return bool((max(shares) if in_order else min(shares)) >= 0.5)
