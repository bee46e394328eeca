"""PASCAL VOC: an XML file an image, and lists of each split's images in `ImageSets/Main`."""

import posixpath
import re
from xml.etree.ElementTree import Element

from talisman.annotations.formats.common import (
    NO_CLASS,
    NOT_A_BOX,
    Format,
    Source,
    are_fractions,
    class_name,
    confidence,
    declared_size,
    is_set,
    number,
    split_named,
)
from talisman.annotations.records import Box, Record
from talisman.annotations.tree import Tree
from talisman.media.scan import suffix_of

UNLISTED = "annotation files in no list of ImageSets/Main, left out"

_ANNOTATIONS = re.compile(r"(.*/annotations)(/.*)?", re.IGNORECASE)
_SCORE_TAGS = ("score", "confidence", "conf", "bndbox/score", "bndbox/confidence")


def recognises(source: Source) -> bool:
    return isinstance(source.content, Element) and source.content.tag == "annotation"


def read(source: Source) -> list[Record]:
    root, stem, split = source.content, source.stem, source.folder_split
    places = ["../JPEGImages", "../images", "images", ".."]
    if layout := _ANNOTATIONS.fullmatch(source.folder):
        annotations, subfolder = layout[1], layout[2] or ""
        listed = _listed_splits(source.tree, annotations) if source.tree.is_folder else {}
        key = f"{subfolder}/{stem}".lstrip("/").casefold()
        key = key if key in listed else stem.casefold()  # lists often leave the subfolders out
        if listed and key not in listed:
            # VOC2012 has thousands, from its action task, in which only some people are boxed.
            source.counts[UNLISTED] += 1
            return []
        split = listed.get(key) or split
    width, height = (
        number(root.findtext(f"size/{side}", "").strip() or "0", source.path, side)
        for side in ("width", "height")
    )
    name = root.findtext("filename", "").strip() or stem
    size = declared_size(width, height)
    return [Record(name, _boxes(source), size, split=split, folders=source.near(*places), stem=stem)]


def _boxes(source: Source) -> list[Box]:
    boxes = []
    # Only direct children: a person's <part> has a name and a box of its own.
    for position, item in enumerate(source.content.findall("object"), start=1):
        label, corners = class_name(item.findtext("name")), item.find("bndbox")
        if corners is None or not label:
            source.counts[NOT_A_BOX if corners is None else NO_CLASS] += 1
            continue
        x1, y1, x2, y2 = (
            number(corners.findtext(tag), source.path, f"object {position}, {tag}")
            for tag in ("xmin", "ymin", "xmax", "ymax")
        )
        if not are_fractions((x1, y1, x2, y2)):
            (x1, x2), (y1, y2) = _edges(x1, x2), _edges(y1, y2)
        score = confidence(*(item.findtext(tag) for tag in _SCORE_TAGS))
        boxes.append(Box(label, x1, y1, x2, y2, difficult=is_set(item.findtext("difficult")), score=score))
    return boxes


def _edges(first: float, last: float) -> tuple[float, float]:
    """VOC counts pixels from 1 and includes both ends. A reversed pair stays so, to be counted."""
    if first == last:  # a stray click, not an object one pixel wide
        return first, last
    if first > last:
        return _edges(last, first)[::-1]
    return (first - 1 if first >= 1 else min(first, 0)), last


def _listed_splits(tree: Tree, annotations: str) -> dict[str, str | None]:
    """Image, in lower case -> split, for the images that the dataset lists."""
    if ("voc", annotations) in tree.memo:
        return tree.memo["voc", annotations]
    folder = tree.respelled(f"{posixpath.dirname(annotations)}/ImageSets/Main")
    names = [name for name in tree.entries(folder) if suffix_of(name) == ".txt"]
    if not names:  # home-made datasets leave out `Main`
        folder = posixpath.dirname(folder)
        names = [name for name in tree.entries(folder) if suffix_of(name) == ".txt" and split_named(name)]
    # Lists such as `boat_train.txt` are for classification.
    splits = {
        name: split_named(name) for name in sorted(names) if not name.startswith(".") and "_" not in name
    }
    files = (file[len(annotations) + 1 :].casefold() for file in tree.walk(annotations)) if splits else ()
    known = {file.removesuffix(".xml") for file in files if file.endswith(".xml")}
    known |= {posixpath.basename(stem) for stem in known}
    listed: dict[str, str | None] = {}
    for split in (None, "train", "val", "test"):  # so that `val` wins over `trainval`
        for name in (name for name in splits if splits[name] == split):
            lines = [line for line in tree.lines(f"{folder}/{name}") if line and not line.startswith("#")]
            stems = [_stem_of(line, known) for line in lines]
            # VOC2012's test labels are withheld; the files that a few of its images have are partial.
            if split != "test" or 2 * sum(stem in known for stem in stems) > len(stems):
                listed.update(dict.fromkeys(stems, split))
    tree.memo["voc", annotations] = listed
    return listed


def _stem_of(line: str, known: set[str]) -> str:
    """Home-made lists often hold the image's file name or path."""
    parts = line.replace("\\", "/").casefold().split("/")
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    stems = [stem for ending in endings for stem in (ending, posixpath.splitext(ending)[0])]
    return next((stem for stem in stems if stem in known), stems[-1])


FORMAT = Format("PASCAL VOC", recognises, read)
