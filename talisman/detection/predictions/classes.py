"""The names of a model's classes, which no predictions file holds."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from talisman.annotations.formats.common import ClassName, Entry, checked, class_name, mistake
from talisman.annotations.tree import Tree
from talisman.media.scan import absolute, suffix_of
from talisman.support.errors import TalismanError

_YAML = (".yaml", ".yml")


class _Names(Entry):
    names: list[ClassName] | dict[int, ClassName]


def is_class_list(file: str) -> bool:
    """By its name: a text file with one class on each line."""
    return suffix_of(file) == ".names" or posixpath.basename(file).lower() in ("classes.txt", "labels.txt")


def model_classes(tree: Tree, folder: str, given: Sequence[str] | Path | None) -> dict[int, str]:
    """The model's own numbering: as `given`, or else from the files in or just above `folder`.

    Files further off may well describe another model.
    """
    if isinstance(given, Path):
        if not given.is_file():
            raise TalismanError(f"There is no file of class names at {given}. Check --classes.")
        if names := _names_in(tree, absolute(given)):
            return names
        raise mistake(
            str(given), "", "expected `names` as in data.yaml, or a text file with a class on each line"
        )
    if given:
        return dict(enumerate(map(class_name, given)))
    is_subfolder = posixpath.basename(folder) in ("labels", "preds")
    for place in [folder, posixpath.dirname(folder)] if is_subfolder else [folder]:
        files = [f"{place}/{name}" for name in sorted(tree.entries(place)) if not name.startswith(".")]
        lists = [
            file for file in files if tree.is_file(file) and (is_class_list(file) or suffix_of(file) in _YAML)
        ]
        found = {file: names for file in lists if (names := _names_in(tree, file))}
        if len({tuple(sorted(names.items())) for names in found.values()}) > 1:
            raise TalismanError(
                f"{' and '.join(found)} list different classes. Give the model's as --classes."
            )
        if found:
            return next(iter(found.values()))
    raise TalismanError(
        f"{tree.given} numbers its classes, and nothing beside it names them. Put the model's data.yaml or "
        "classes.txt there, or give the names in the model's order as --classes."
    )


def _names_in(tree: Tree, file: str) -> dict[int, str]:
    if suffix_of(file) not in (*_YAML, ".json"):
        lines = [class_name(line) for line in tree.lines(file)]
        if "" in lines and any(lines[lines.index("") :]):  # tools disagree on whether it takes a number
            raise mistake(file, f"line {lines.index('') + 1}", "a blank line comes before a class name")
        return dict(enumerate(filter(None, lines)))
    content = tree.parse(file)
    if isinstance(content, list) and suffix_of(file) == ".json":
        content = {"names": content}
    if not isinstance(content, dict) or "names" not in content:
        return {}
    names = checked(_Names, content, file, "").names
    return names if isinstance(names, dict) else dict(enumerate(names))
