"""What starting a study and starting a fleet have in common."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from talisman.annotations.manifest import SCAN_CACHE
from talisman.data.tables import Dataset
from talisman.detection.files import find_config
from talisman.embedding.spec import ENCODERS
from talisman.media.scan import absolute
from talisman.support.files import is_url
from talisman.workspace.create import refuse_existing

REPEAT_NEW = 4


def has_wide_scenes(dataset: Dataset) -> bool:
    """Street scenes such as BDD100K's, with small objects, as opposed to photographs such as VOC's."""
    return bool(np.median(np.maximum(dataset.images["width"], dataset.images["height"])) > 512)


def default_config(dataset: Dataset) -> str:
    """The detector for images like these. With none to go by, they are taken to be large."""
    return (
        "faster_rcnn_dinov2_960" if not len(dataset) or has_wide_scenes(dataset) else "faster_rcnn_dinov2_320"
    )


def with_shared(
    values: dict[str, Any],
    folder: Path,
    config: str | None = None,
    checkpoint: Path | None = None,
    budget: int | None = None,
    embedder: str | None = None,
) -> dict[str, Any]:
    if config:
        found = find_config(config)
        values["detector"]["config"] = setting_path(found, folder) if Path(config).suffix else config
    if checkpoint:
        values["detector"]["checkpoint"] = setting_path(checkpoint, folder)
    if budget:
        values["select"]["budget"] = budget
    if embedder and ENCODERS[embedder] and embedder != values["embed"].get("embedder"):
        values["embed"] = {"embedder": embedder}
    return values


def setting_path(path: str | Path, folder: Path) -> str:
    """Relative if it is inside the workspace, so that the two can move together."""
    return str(path) if is_url(str(path)) else absolute(path).removeprefix(f"{absolute(folder)}/")


@contextmanager
def scan_cache(folder: Path) -> Iterator[Path]:
    """Images are hashed once: the workspace, if it comes to be, inherits what the checks learned."""
    refuse_existing(folder)
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch) / SCAN_CACHE
        yield cache
        if cache.exists():
            shutil.move(cache, folder / ".talisman" / SCAN_CACHE)
