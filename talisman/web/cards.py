"""Images as the page is told of them, and its filters over them."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import attribute_names, attribute_of
from talisman.support.errors import TalismanError

Row = dict[str, Any]

RECENT = 20  # answers that the hit rate is taken over
_MOST_VALUES = 200  # an attribute with more, such as a time, is no use as a menu


def card(image: Row, **more: Any) -> Row:
    """From a row of IMAGES. A frame goes by its clip's name."""
    attributes = dict(image["attributes"])
    moment = attributes.pop("clip_ms", None)
    source = attributes.pop("clip") if moment else image.get("name") or image["path"]
    return {
        "id": image["image_id"],
        "name": posixpath.basename(source),
        "source": source,
        "seconds": int(moment) / 1000 if moment else None,
        "width": image["width"],
        "height": image["height"],
        "attributes": attributes,
        **more,
    }


def menus(images: pa.Table) -> dict[str, list[str]]:
    """The attributes that are worth filtering by, with their values."""
    names = sorted(attribute_names(images) - {"clip_ms"})
    values = {name: pc.unique(attribute_of(images, name)).drop_null().to_pylist() for name in names}
    return {name: sorted(each) for name, each in values.items() if len(each) <= _MOST_VALUES}


def has(image: Row, only: Mapping[str, str]) -> bool:
    """Whether the row of IMAGES has those attributes."""
    return not only or only.items() <= dict(image["attributes"]).items()


def tally(verdicts: Sequence[str | None]) -> Row:
    """Of answers, oldest first."""
    recent = [verdict == "yes" for verdict in verdicts if verdict in ("yes", "no")][-RECENT:]
    return {"yes": verdicts.count("yes"), "no": verdicts.count("no"), "recent": recent}


def has_run_dry(verdicts: Sequence[str | None]) -> bool:
    """Whether at most one of a target's last `RECENT` answers was a yes."""
    return len(verdicts) >= RECENT and verdicts[-RECENT:].count("yes") <= 1


def inside(box: Sequence[float], image: Row) -> tuple[float, float, float, float]:
    """The box, cut to the image. One with no area there is refused."""
    x1, y1, x2, y2 = (
        min(max(value, 0), side)
        for value, side in zip(box, [image["width"], image["height"]] * 2, strict=True)
    )
    if x2 - x1 < 1 or y2 - y1 < 1:
        raise TalismanError("That box has no area inside the picture. Draw it again.")
    return x1, y1, x2, y2
