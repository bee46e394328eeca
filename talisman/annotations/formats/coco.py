"""COCO: lists of images, annotations and categories that refer to each other by id."""

import re
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field, NonNegativeInt, PositiveInt

from talisman.annotations.formats.common import (
    NO_CLASS,
    NOT_A_BOX,
    ClassName,
    Corners,
    Entry,
    FileName,
    Format,
    Source,
    checked,
    confidence,
    declared_size,
    enclosing,
    is_set,
    mistake,
    number,
    split_named,
    text_attributes,
    turned,
)
from talisman.annotations.records import Box, Record
from talisman.annotations.tree import Tree

ORPHANS = "annotations of images that the file does not list, passed over"

_OTHER_TASKS = re.compile(r"/(captions|person_keypoints|stuff|panoptic|image_info|densepose)_[^/]*\.json$")

# 1, 1.0 and "1" are one id.
_Id = Annotated[
    str, BeforeValidator(lambda id_: int(id_) if type(id_) is float and id_.is_integer() else id_)
]


class _Category(Entry):
    id: _Id
    name: ClassName


class _Image(Entry):
    id: _Id
    file_name: FileName
    width: float | None = None
    height: float | None = None
    video_id: _Id | None = None
    talisman_image_id: str | None = None
    attributes: Any = None


class _Annotation(Entry):
    image_id: _Id
    category_id: _Id
    bbox: Annotated[tuple[float, float, float, float] | None, BeforeValidator(lambda box: box or None)] = None
    segmentation: Any = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    score: Any = Field(None, validation_alias=AliasChoices("score", "confidence"))
    attributes: Any = None


class _Polygons(Entry):
    segmentation: list[list[float]]


class _Mask(Entry):
    size: tuple[PositiveInt, PositiveInt]  # height and width
    counts: str | list[NonNegativeInt]


class _File(Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any] | None  # checked one at a time, to keep a single copy in memory


def recognises(source: Source) -> bool:
    content = source.content
    return isinstance(content, dict) and len(content.keys() & {"images", "annotations", "categories"}) >= 2


def is_results_list(content: Any) -> bool:
    """Whether this is what detectors write for COCO's scorer."""
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and {"image_id", "category_id", "score"} <= first.keys()


def narrow(_: Tree, files: list[str]) -> list[str]:
    if not any("/instances_" in file for file in files):
        return files
    return [file for file in files if not _OTHER_TASKS.search(file)]


def read(source: Source) -> list[Record]:
    file = checked(_File, {"annotations": None, **source.content}, source.path, "")
    classes: dict[str, str] = {}
    for category in file.categories:
        if classes.setdefault(category.id, category.name) != category.name:
            raise mistake(source.path, "categories", f"two classes have the id {category.id}")
    source.classes.update(classes.values())
    boxes: dict[str, list[Box]] = {}
    for image in file.images:
        if image.id in boxes:
            raise mistake(source.path, "images", f"two images have the id {image.id}")
        boxes[image.id] = []

    for position, content in enumerate(file.annotations or [], start=1):
        place = f"annotation {position}"
        item = checked(_Annotation, content, source.path, place)
        if item.category_id not in classes:
            raise mistake(source.path, place, f"no category has the id {item.category_id}")
        flags = item.attributes if isinstance(item.attributes, dict) else {}
        corners, label = _corners(item, flags, source.path, place), classes[item.category_id]
        if item.image_id not in boxes:
            source.counts[ORPHANS] += 1
        elif corners and label:
            difficult = bool(item.ignore) or is_set(flags.get("difficult"))
            score = confidence(item.score)
            boxes[item.image_id].append(Box(label, *corners, difficult, bool(item.iscrowd), score))
        else:
            source.counts[NO_CLASS if corners else NOT_A_BOX] += 1

    # `annotations/instances_val2017.json` has its images in `val2017` or `images/val2017`.
    subset = source.stem.removeprefix("instances_")
    places = [f"{base}/{subset}" for base in (".", "images", "..", "../images")]
    folders = source.near(*places, "images", "data", "../images", "..")
    split = split_named(source.stem) or source.folder_split
    return [
        Record(
            image.file_name,
            boxes[image.id],
            declared_size(image.width, image.height),
            attributes=text_attributes(image.attributes) if isinstance(image.attributes, dict) else {},
            video=f"{source.stem}/{image.video_id}" if image.video_id else None,  # ids restart in each file
            split=split,
            image_id=image.talisman_image_id,
            folders=folders,
        )
        for image in file.images
    ]


def _corners(item: _Annotation, flags: dict[str, Any], file: str, place: str) -> Corners | None:
    if item.bbox and (any(item.bbox) or not item.segmentation):  # some tools write zeros beside a mask
        x, y, width, height = item.bbox
        degrees = number(str(flags["rotation"]), file, place) if flags.get("rotation") else 0  # from CVAT
        return turned((x, y, x + width, y + height), degrees)
    parts = item.segmentation
    if not parts or not isinstance(parts, list | dict):
        return None
    if isinstance(parts, dict) or not isinstance(parts[0], list | dict):  # one mask, or one bare polygon
        parts = [parts]
    if isinstance(parts[0], dict):
        polygons = [_around_mask(checked(_Mask, part, file, place), file, place) for part in parts]
    else:
        polygons = checked(_Polygons, {"segmentation": parts}, file, place).segmentation
    xs, ys = ([value for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
    return enclosing(xs, ys) if ys else None


def _around_mask(mask: _Mask, file: str, place: str) -> list[float]:
    """Two opposite corners, or none if the mask is empty."""
    from hotcoco import mask as masks

    height, width = mask.size
    try:
        if isinstance(mask.counts, list) and sum(mask.counts) > height * width:
            raise ValueError("its runs are longer than its size")
        x, y, width, height = masks.to_bbox({"size": [height, width], "counts": mask.counts})
    except (ValueError, OverflowError) as error:
        raise mistake(file, place, f"the mask is not valid RLE ({error})") from error
    return [x, y, x + width, y + height] if width else []


FORMAT = Format("COCO", recognises, read, narrow)
