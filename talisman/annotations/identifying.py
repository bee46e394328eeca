"""Which known image each record of a label file is about. In doubt, it is about none.

The evidence, strongest first: an id; the picture that came with the labels; the name with its folders.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from talisman.annotations.boxes import same_shape
from talisman.annotations.names import (
    IMAGE_ID,
    folders_of,
    is_counter,
    is_in_tool_folder,
    loose_name,
    own_folders,
    spellings,
)
from talisman.annotations.records import Labels, Record
from talisman.annotations.tree import Tree
from talisman.media.copies import DECODED_SIDE, WHOLE, Frame, frame_in, opened
from talisman.media.images import IMAGE_SUFFIXES, UnreadableImageError, load_image
from talisman.media.scan import suffix_of
from talisman.support.errors import TalismanError
from talisman.support.files import digest
from talisman.support.progress import track

UNKNOWN = "no image of this workspace has that id, or that name and folder."
NO_CANDIDATE = "that image has left the inbox, or has its labels in one of the workspace's datasets."
OTHER_PICTURE = (
    "the picture that came with the labels is not the image of that name, or is mirrored or cropped."
)
OTHER_SHAPE = (
    "the labelled picture has another shape than the image of that name. If it is a letterboxed or "
    "stretched copy, import the labels together with their pictures."
)
DOUBTFUL = (
    "the name is a common one, and its folder, size or type, or the file's other names, suggest another "
    "project. If they are this workspace's images, add --trust-names."
)


@dataclass(frozen=True)
class Identity:
    """A record's image, or the reason that it has none."""

    image: dict[str, Any] | None = None  # a row of IMAGES
    reason: str = UNKNOWN
    frame: Frame | None = None  # known if the labelled picture was compared with the image
    name: str | None = None  # set if the name is all that speaks for the image
    is_odd: bool = False  # its folder, size or type speaks against


@dataclass(frozen=True)
class _Fit:
    """How well a name fits a known file."""

    depth: int  # how many of their last folders agree
    is_exact: bool  # the file names agree to the letter
    is_whole: bool = field(compare=False)  # so do all their folders
    is_elsewhere: bool = field(compare=False)  # the name has a folder of its own, which is not the file's
    name: str
    path: str
    image_id: str


def identify(
    labels: Labels,
    known: pa.Table,
    other_files: Iterable[tuple[str, str]] = (),
    trust_names: bool = False,
    exported: Mapping[str, str] | None = None,
) -> list[Identity]:
    """One for each record. `known` is an IMAGES table, and `other_files` are further (path, image id).

    A name that fits two images is an error, unless the file is an export come back. `exported` has the
    names that images went out under, by id.
    """
    with Tree(labels.source) if Path(labels.source).exists() else nullcontext() as tree:
        index = _Index(known, list(other_files), labels.source, tree)
        index.recognise_export(labels.images, exported or {})
        found = [index.find(record) for record in track(labels.images, "Finding images", len(labels.images))]
    names = [identity.name for identity in found if identity.name]
    if trust_names or 2 * sum(is_counter(posixpath.basename(name)) for name in names) < len(names):
        return found
    # Such names fit by chance, so anything else that does not fit counts against them.
    strangers = sum(
        identity.is_odd or not (identity.image or identity.reason == NO_CANDIDATE) for identity in found
    )
    is_foreign = 2 * strangers > len(found)
    return [
        Identity(reason=DOUBTFUL) if each.name and (each.is_odd or is_foreign) else each for each in found
    ]


class _Index:
    def __init__(
        self, known: pa.Table, other_files: list[tuple[str, str]], source: str, tree: Tree | None
    ) -> None:
        self._known, self._source, self._tree = known, source, tree
        image_ids = known["image_id"].to_pylist()
        self._rows = {image_id: row for row, image_id in reversed(list(enumerate(image_ids)))}
        self._files = dict.fromkeys([*zip(known["path"].to_pylist(), image_ids, strict=True), *other_files])
        self._ids = {image_id for _, image_id in self._files}
        self._paths = {path for path, _ in self._files}
        self._pictures_in: dict[str, dict[str, list[str]]] = {}
        self._exported: dict[str, tuple[str, str]] = {}  # loose name -> (name, image id)

    def recognise_export(self, records: Sequence[Record], exported: Mapping[str, str]) -> None:
        """If every record is of an exported copy, a name means the image that it did then."""
        self._exported = {loose_name(name): (name, image_id) for image_id, name in exported.items()}

        def is_copy(record: Record) -> bool:
            names = _names(record)
            return bool(self._ids_in(record, names) or self._copy_named(names))

        if self._exported and not all(map(is_copy, records)):
            self._exported = {}

    def _copy_named(self, names: Sequence[str]) -> _Fit | None:
        for name in filter(is_in_tool_folder, names):
            if copy := self._exported.get(loose_name(posixpath.basename(name))):
                return _Fit(0, posixpath.basename(name) == copy[0], False, False, name, *copy)
        return None

    def _ids_in(self, record: Record, names: Sequence[str]) -> set[str]:
        written = [record.image_id] if record.image_id else IMAGE_ID.findall(" ".join(names).lower())
        return self._ids.intersection(written)

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        files = defaultdict(list)
        for path, image_id in self._files:
            files[loose_name(posixpath.basename(path))].append((path, image_id))
        return files

    @cached_property
    def _folders(self) -> set[tuple[int, str]]:
        """Each folder's name, with how far above an image it is."""
        parents = {posixpath.dirname(path) for path in self._paths}
        return {each for parent in parents for each in enumerate(folders_of(f"{parent}/"))}

    def _image(self, image_id: str) -> dict[str, Any] | None:
        return self._known.slice(self._rows[image_id], 1).to_pylist()[0] if image_id in self._rows else None

    def find(self, record: Record) -> Identity:
        names = _names(record)
        beside = self._file_beside(record, names)
        content = self._tree.read(beside) if self._tree and beside and beside not in self._paths else None
        if content and digest(content) in self._rows and not record.image_id:
            return Identity(self._image(digest(content)), frame=WHOLE)
        if image_ids := self._ids_in(record, names):
            return self._choose(record, {image_id: image_id for image_id in image_ids}, content)
        if record.image_id:
            return Identity()
        # Labels that lie among the images name them by that place.
        fits = self._best_fits([beside] if beside in self._paths and beside else names)
        if copy := self._copy_named(names):
            # A picture decides for itself, and a folder that is also another image's leaves a doubt.
            fits = [copy, *(fit for fit in fits if fit.image_id != copy.image_id and (content or fit.depth))]
        if not content and len({fit.image_id for fit in fits}) > 1 and all(fit.is_elsewhere for fit in fits):
            return Identity()
        identity = self._choose(record, {fit.image_id: fit.path for fit in fits}, content)
        if not identity.image or identity.frame:
            return identity
        image = identity.image
        fit = next(fit for fit in fits if fit.image_id == image["image_id"])
        size = (image["width"], image["height"])
        if record.size and not (same_shape(record.size, size) or same_shape(record.size[::-1], size)):
            return Identity(reason=OTHER_SHAPE)
        is_resized = record.size not in (None, size, size[::-1])
        is_converted = _type_of(fit.name) not in (None, _type_of(fit.path))
        is_odd = fit.is_elsewhere or (not fit.depth and (is_resized or is_converted))
        return identity if fit.is_whole else replace(identity, name=fit.name, is_odd=is_odd)

    def _choose(self, record: Record, paths: dict[str, str], content: bytes | None) -> Identity:
        """`paths` has each image that the record's name or id fits, by id."""
        identities = {image_id: Identity(self._image(image_id), NO_CANDIDATE) for image_id in paths}
        if content and paths and (picture := opened(content)):
            for image_id, identity in list(identities.items()):
                with suppress(UnreadableImageError):
                    if not identity.image:
                        continue
                    if frame := frame_in(picture, load_image(identity.image["path"], DECODED_SIDE)[0]):
                        identities[image_id] = replace(identity, frame=frame)
                    else:
                        del identities[image_id]
            if not identities:
                return Identity(reason=OTHER_PICTURE)
        if len(identities) > 1:
            files = sorted({paths[image_id] for image_id in identities})
            cause = (
                f"could be {' or '.join(files[:3])}. Add its folder to its name, or label"
                if len(files) > 1
                else f"could be any of the {len(identities)} images that {files[0]} has held. Label"
            )
            raise TalismanError(
                f"{self._source}: {record.name[:200]} {cause} the exported copies, whose names are unique."
            )
        return next(iter(identities.values()), Identity())

    def _best_fits(self, names: Sequence[str]) -> list[_Fit]:
        """Of the first name that any known file has, however loosely."""
        for name in names:
            if files := self._by_name.get(loose_name(posixpath.basename(name))):
                fits = [fit for path, image_id in files if (fit := self._fit(name, path, image_id))]
                best = max(((fit.depth, fit.is_exact) for fit in fits), default=None)
                fits = [fit for fit in fits if (fit.depth, fit.is_exact) == best]
                return sorted(fits, key=lambda fit: (not fit.is_whole, fit.is_elsewhere))
        return []

    def _fit(self, name: str, path: str, image_id: str) -> _Fit | None:
        """None if the name leads into another folder that is known here, such as another camera's."""
        written, own, real = folders_of(name), own_folders(name), folders_of(path)
        pairs = list(zip(written, real, strict=False))
        depth = next((depth for depth, (one, other) in enumerate(pairs) if one != other), len(pairs))
        if depth < len(own) and (depth, own[depth]) in self._folders:
            return None
        is_exact = posixpath.basename(name) == posixpath.basename(path)
        is_elsewhere = bool(own) and (not depth or not own_folders("/".join([*written[:depth][::-1], ""])))
        return _Fit(
            depth,
            is_exact,
            is_exact and written == real,
            is_elsewhere and depth < len(own),
            name,
            path,
            image_id,
        )

    def _file_beside(self, record: Record, names: Sequence[str]) -> str | None:
        """The picture that the labels came with, where their format keeps it."""
        for path in _places(names[:1], record.folders) if self._tree else ():
            folder, file = posixpath.split(path)
            similar = self._pictures(folder).get(loose_name(file), [])
            if file in similar or (len(similar) == 1 and not _type_of(file)):
                return f"{folder}/{file if file in similar else similar[0]}"
        return None

    def _pictures(self, folder: str) -> dict[str, list[str]]:
        if self._tree and folder not in self._pictures_in:
            self._pictures_in[folder] = defaultdict(list)
            for name, is_folder in self._tree.entries(folder).items():
                if not is_folder and _type_of(name):
                    self._pictures_in[folder][loose_name(name)].append(name)
        return self._pictures_in[folder]


def _names(record: Record) -> list[str]:
    """Likeliest first. A label file's own name wins only where the name inside it is another."""
    is_stale = record.stem and loose_name(record.stem) != loose_name(
        posixpath.basename(record.name.replace("\\", "/"))
    )
    return [
        spelling for name in (record.names if is_stale else [record.name]) for spelling in spellings(name)
    ]


def _places(names: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
    for name in names:
        for folder in folders:
            yield posixpath.normpath(posixpath.join(folder, name))


def _type_of(name: str) -> str | None:
    suffix = suffix_of(name)
    return {".jpeg": ".jpg", ".tiff": ".tif"}.get(suffix, suffix) if suffix in IMAGE_SUFFIXES else None
