"""What `status` and `why` need in either kind of workspace."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from talisman.data.tables import XYXY, rows_except
from talisman.support.errors import TalismanError
from talisman.support.files import digest_file
from talisman.support.parquet import read_table


def count_images(images: Path, other_than: Iterable[str] = ()) -> int:
    return rows_except(read_table(images, ["image_id"]), other_than).num_rows if images.exists() else 0


def candidates_for(image: str, paths: Mapping[str, str]) -> set[str]:
    """The ids that a file, an id or its start, or a path or name that has since gone may mean."""
    if Path(image).is_file():
        return {digest_file(Path(image))} & paths.keys() or _at_path(image, paths, exact=True)
    stem = Path(image).stem.lower()
    return {each for each in paths if len(stem) >= 8 and each.startswith(stem)} | _at_path(image, paths)


def _at_path(image: str, paths: Mapping[str, str], exact: bool = False) -> set[str]:
    absolute = os.path.abspath(image)  # noqa: PTH100 (it also takes out "..")
    return {
        image_id
        for image_id, path in paths.items()
        if path in (image, absolute) or (not exact and path.endswith(f"/{image}"))
    }


def identify(image: str, paths: Mapping[str, str], absent: str = "was never picked here") -> str:
    """The one image among `paths`, which are by id, that the user means."""
    found = candidates_for(image, paths)
    if len(found) > 1:
        raise TalismanError(f"{image} could be {' or '.join(sorted(found)[:3])}. Give one of those ids.")
    if not found:
        raise TalismanError(f"{image} {absent}. Give an image's file, name or id.")
    return found.pop()


def reasons_for(pick: Mapping[str, Any]) -> list[str]:
    """What a row of the picks says of why it was picked."""

    def box(prefix: str) -> str:
        return ", ".join(f"{pick[prefix + corner]:.0f}" for corner in XYXY)

    lines = [f"rank      {pick['rank']}, with gain {pick['gain']:.4f} and score {pick['score']:.4f}"]
    if pick["query_path"]:
        lines += [
            f"box       {box('')}",
            f"query     {pick['target']} at {box('query_')} in {pick['query_path']}",
        ]
    return lines
