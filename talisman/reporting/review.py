"""The review page: each pick's matching box, beside the example that it matched."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from talisman.media.drawing import picture
from talisman.reporting.pages import MOST_SHOWN, box_of, write_page
from talisman.support.progress import track

_CROP = 128


def write_review(
    path: Path,
    title: str,
    picks: Sequence[dict[str, Any]],
    examples: Sequence[dict[str, Any]],
    files: Mapping[str, str] | None = None,
    can_reject: bool = False,
) -> Path:
    """`files` says where to read a pick from, if not from its own `path`."""

    @cache
    def crop(file: str, *box: float) -> str:
        return picture(file, box, side=_CROP, zoom=True)

    cards = []
    for pick in track(picks[:MOST_SHOWN], "Drawing picks", min(len(picks), MOST_SHOWN)):
        file, box, query_box = (
            (files or {}).get(pick["image_id"], pick["path"]),
            box_of(pick),
            box_of(pick, "query_"),
        )
        pair = (crop(file, *box), crop(pick["query_path"], *query_box)) if box and query_box else None
        cards.append({**pick, "name": Path(pick["path"]).name, "picture": picture(file, box), "pair": pair})
    shown = [
        {**example, "picture": crop(example["path"], *(box_of(example) or ()))} for example in examples[:200]
    ]
    return write_page(
        path, "review.html", title=title, cards=cards, total=len(picks), examples=shown, can_reject=can_reject
    )
