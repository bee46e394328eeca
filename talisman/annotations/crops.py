"""Crops and screenshots with no label file: each picture is all object, and its subfolder is its class."""

import posixpath

from talisman.annotations.formats.common import class_name
from talisman.annotations.records import Box, Labels, Record
from talisman.annotations.tree import Tree
from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.scan import suffix_of


def read_crops(tree: Tree) -> Labels | None:
    """None if there is no picture, or if the pictures seem to have labels that could not be read."""
    files = list(tree.walk(tree.given)) if tree.is_folder else [tree.given]
    pictures = [file for file in files if suffix_of(file) in IMAGE_SUFFIXES]
    stems = {posixpath.splitext(picture)[0] for picture in pictures}
    others = set(files).difference(pictures)
    parent, name = posixpath.split(tree.given)
    if (
        not pictures
        or any(
            suffix_of(file) in (".json", ".xml") or posixpath.splitext(file)[0] in stems for file in others
        )
        or (name == "images" and "labels" in tree.entries(parent))
    ):
        return None
    root, records = tree.given if tree.is_folder else parent, []
    for picture in pictures:
        subfolder, slash, _ = (inside := picture.removeprefix(f"{root}/")).partition("/")
        label = class_name(
            subfolder if slash else posixpath.splitext(name)[0] if not tree.is_folder else name
        )
        records.append(Record(inside, [Box(label, 0, 0, 1, 1)], relative=True, folders=(root,)))
    return Labels(tree.given, "a folder of crops", records)
