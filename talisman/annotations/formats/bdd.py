"""BDD100K and Scalabel: a list of frames, each with its attributes and labels."""

import posixpath
import re
from typing import Any

from pydantic import AliasChoices, Field

from talisman.annotations.formats.common import (
    NO_CLASS,
    NOT_A_BOX,
    ClassName,
    Entry,
    FileName,
    Format,
    Source,
    checked,
    class_name,
    confidence,
    declared_size,
    is_set,
    split_named,
    text_attributes,
)
from talisman.annotations.records import Box, Record
from talisman.annotations.tree import Tree

# The detection labels in each release, newest first.
_RELEASES = [
    re.compile(r"/det_(train|val)\.json$"),
    re.compile(r"/det_v2_(train|val)_release\.json$"),
    re.compile(r"/bdd100k_labels_images_(train|val)\.json$"),
    re.compile(r"/100k/(train|val|test)/[^/]+\.json$"),
]
_FRAME_KEYS = {"labels", "attributes", "videoName", "url", "timestamp"}


class _Corners(Entry):
    x1: float
    y1: float
    x2: float
    y2: float


class _Label(Entry):
    category: ClassName | None = None
    box2d: _Corners | None = None
    score: Any = None
    attributes: dict[str, Any] | None = None


class _Size(Entry):
    width: float | None = None
    height: float | None = None


class _Frame(Entry):
    name: FileName
    video: str | None = Field(None, validation_alias=AliasChoices("videoName", "video_name"))
    size: _Size | None = None
    attributes: dict[str, Any] | None = None
    labels: list[_Label] | None = Field(None, validation_alias=AliasChoices("labels", "objects"))


def _frames(content: Any) -> list[Any]:
    if not isinstance(content, dict):
        return content if isinstance(content, list) else []
    frames = content.get("frames")
    if not isinstance(frames, list):
        return [content] if {"name", "labels"} <= content.keys() else []
    if "name" in content:  # the 2018 labels with a file for each image
        return [{**content, **frame} for frame in frames[:1] if isinstance(frame, dict)]
    return frames


def recognises(source: Source) -> bool:
    frames = (frame for frame in _frames(source.content) if isinstance(frame, dict))
    # CVAT's list of labels has a `name` and `attributes` too, and there they are a list.
    frames = (
        frame for frame in frames if "type" not in frame or not isinstance(frame.get("attributes"), list)
    )
    return any("name" in frame and _FRAME_KEYS & frame.keys() for frame in frames)


def narrow(_: Tree, files: list[str]) -> list[str]:
    """A download's root also holds lanes, masks and tracks, which are other tasks' labels."""
    releases = ([file for file in files if release.search(file)] for release in _RELEASES)
    return next(filter(None, releases), files)


def read(source: Source) -> list[Record]:
    split = split_named(source.stem) or source.folder_split
    subsets = [split] if split else [split_named(posixpath.basename(source.folder)) or "train", "val"]
    layouts = [f"{images}/{name}" for images in ("images/100k", "100k", "images", ".") for name in subsets]
    layouts += ["images", *(f"images/{kind}/{name}" for kind in ("10k", "track") for name in subsets)]
    folders = source.near(*(f"{'../' * up}{layout}" for up in range(4) for layout in layouts))
    tracks = [folder for folder in folders if "/track/" in folder]
    source.classes.update(_declared_classes(source.content))
    records = []
    for position, content in enumerate(_frames(source.content), start=1):
        frame = checked(_Frame, content, source.path, f"frame {position}")
        records.append(
            Record(
                frame.name,
                _boxes(frame, source),
                declared_size(frame.size.width, frame.size.height) if frame.size else None,
                attributes=text_attributes(frame.attributes),
                video=frame.video or None,
                split=split,
                folders=folders + tuple(f"{track}/{frame.video}" for track in tracks if frame.video),
            )
        )
    return records


def _declared_classes(content: Any) -> list[str]:
    """Scalabel lists them in the file's `config`, where a class may hold further classes."""
    if not isinstance(content, dict):
        return []
    groups = content.get("categories") or content.get("subcategories")
    if isinstance(groups, list):
        return [name for group in groups for name in _declared_classes(group)]
    if "frames" in content:
        return _declared_classes(content.get("config"))
    return (
        [class_name(content["name"])]
        if isinstance(content.get("name"), str) and "labels" not in content
        else []
    )


def _boxes(frame: _Frame, source: Source) -> list[Box]:
    boxes = []
    for label in frame.labels or []:
        box, flags = label.box2d, label.attributes or {}
        if box and label.category:
            ignored, crowd = is_set(flags.get("ignored")), is_set(flags.get("crowd"))
            score = confidence(label.score)
            boxes.append(Box(label.category, box.x1, box.y1, box.x2, box.y2, ignored, crowd, score))
        else:
            source.counts[NO_CLASS if box else NOT_A_BOX] += 1
    return boxes


FORMAT = Format("BDD100K/Scalabel", recognises, read, narrow)
