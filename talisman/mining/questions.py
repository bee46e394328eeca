"""Between a journal and a `Query`."""

import posixpath
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from talisman.data.tables import IMAGES, XYXY, Dataset
from talisman.data.targets import Target
from talisman.media.images import read_image_bytes, upright_size
from talisman.media.scan import suffix_of
from talisman.media.walking import EXPORT_MARK
from talisman.mining.journal import Box, Entry, Example, Journal, Row, Sought, Standing
from talisman.reporting.pages import box_of
from talisman.search.query import Query
from talisman.support.files import digest, replacing

_MOST_LOADED = 50  # examples of a target; a label file may be a whole dataset


def new_id() -> str:
    """For a target or an example."""
    return uuid.uuid4().hex[:12]


def keep_picture(out: Path, content: bytes, name: str) -> Row:
    """Copy a picture into the folder, where it outlasts its original. Returns its row of IMAGES."""
    width, height = upright_size(content, name)
    folder, image_id = Journal(out).folder, digest(content)
    suffix = suffix_of(name) if suffix_of(name)[1:].isalnum() else ".jpg"
    if not (file := folder / "pictures" / f"{image_id}{suffix[:6]}").exists():
        with replacing(file) as scratch:
            (folder / EXPORT_MARK).touch()  # so that no scan takes them for new images
            scratch.write_bytes(content)
    path = file.relative_to(out).as_posix()
    return {"image_id": image_id, "path": path, "width": width, "height": height, "attributes": {}}


def example_of(out: Path, image: Row, box: Box, target_id: str) -> Example:
    """`image` is a row of IMAGES, of which the folder gets a copy."""
    kept = keep_picture(out, read_image_bytes(image["path"]), image["path"])
    kept |= {"video": image.get("video"), "attributes": dict(image["attributes"])}
    name = image.get("name") or posixpath.basename(image["path"])
    return Example(id=new_id(), target=target_id, image=kept, name=name, box=box)


def entries_for(out: Path, query: Query, standing: Standing) -> list[Entry]:
    """What adds the query's targets, words and examples to those that stand."""
    by_name = {target.name: target for target in standing.targets.values()}
    present = {(each.target, each.image["image_id"], each.box) for each in standing.examples.values()}
    images = {image["image_id"]: image for image in query.examples.images.to_pylist()}
    entries: list[Entry] = []
    for target in query.targets:
        sought = by_name.get(str(target)) or Sought(id=new_id(), name=str(target))
        words = list(dict.fromkeys([*sought.words, *query.texts.get(str(target), ())]))
        if sought.name not in by_name or words != sought.words:
            entries.append(sought.model_copy(update={"words": words}))
        for row in query.examples_of(target)[:_MOST_LOADED]:
            box = (row["x1"], row["y1"], row["x2"], row["y2"])
            if (sought.id, row["image_id"], box) not in present:
                entries.append(example_of(out, images[row["image_id"]], box, sought.id))
    return entries


def query_of(
    out: Path, standing: Standing, target_ids: Collection[str] | None = None, as_shown: bool = False
) -> Query:
    """For those targets, by default all that have an example or words. A no to another target is left out.

    An accepted pick has the region that the search matched, whose embedding is stored; or, `as_shown`, its outline.
    """
    boxed = {example.target for example in standing.examples.values()}
    if target_ids is None:
        target_ids = [key for key, target in standing.targets.items() if target.words or key in boxed]
    targets = {key: Target.parse(standing.targets[key].name) for key in target_ids}
    examples = [
        _Found({**each.image, "path": str(out / each.image["path"])}, each.box, targets[each.target])
        for each in standing.examples.values()
        if each.target in targets
    ]
    accepted, corrected = [], []
    for answer in standing.answered("yes"):
        box = answer.box if as_shown or answer.is_drawn else box_of(answer.pick)
        if box and answer.target in targets:
            accepted.append(_Found(answer.image, box, targets[answer.target]))
            corrected += [answer.image["image_id"]] * answer.is_drawn
    rejected = [each.image for each in standing.answered("no") if each.target in targets]
    return Query(
        list(targets.values()),
        _dataset(examples),
        rejected=pa.Table.from_pylist(rejected, IMAGES),
        texts={str(targets[key]): words for key in targets if (words := standing.targets[key].words)},
        accepted=_dataset(accepted),
        corrected=corrected,
    )


class _Found(NamedTuple):
    image: Row  # of IMAGES
    box: Sequence[float]
    target: Target


def _dataset(found: Sequence[_Found]) -> Dataset:
    """The person vouches that each image is in its target's slice."""
    images, boxes = dict[str, Row](), []
    for image, box, target in found:
        known = images.get(image["image_id"], image)
        attributes = {**dict(known["attributes"]), **dict(target.conditions)}
        images[image["image_id"]] = {**image, "attributes": attributes}
        boxes.append(
            {"image_id": image["image_id"], "label": target.label, **dict(zip(XYXY, box, strict=True))}
        )
    return Dataset.from_rows(list(images.values()), boxes)
