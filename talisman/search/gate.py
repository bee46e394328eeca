"""What stands between a strategy and its picks: caps, repeats and unreadable files."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from talisman.data.tables import attribute_names, paths_of
from talisman.embedding.store import Store
from talisman.media.images import UnreadableImageError, load_image
from talisman.search.config import DUPLICATE_THRESHOLD, SelectionConfig
from talisman.search.query import Query
from talisman.selection.duplicates import SKETCH_SIDE, Repeats, signature, sketch
from talisman.support.errors import unknown
from talisman.support.progress import track

_DECODED_SIDE = 4 * SKETCH_SIDE


class Skip(NamedTuple):
    """Why an image that would have been picked was not."""

    reason: str  # one of a few, to count by
    detail: str


class Gate:
    """Admits the would-be picks of one selection, and remembers why it refused the others."""

    def __init__(self, query: Query, pool: pa.Table, config: SelectionConfig, cache: Path) -> None:
        """`cache` is a folder for the signatures of images that are known already."""
        can_cap, threshold = {"video", *attribute_names(pool)}, config.duplicate_threshold
        for name in set(config.caps) - can_cap:
            raise unknown("attribute in `select.caps`", name, can_cap)
        self._pool, self._caps, self._counts = pool, config.caps, Counter[tuple[str, str]]()
        self.skips: dict[str, Skip] = {}
        # Turning duplicate control off must not let the holdout into training.
        self._held_out = Repeats(_signatures(query.held_out, cache), threshold or DUPLICATE_THRESHOLD)
        self._known = Repeats(_signatures(query.known_images(), cache), threshold) if threshold else None

    def admit(self, row: int) -> bool:
        """Whether that row of the pool may be picked. If so, it counts as picked."""
        image = self._pool.slice(row, 1).to_pylist()[0]
        if skip := self._examine(image):
            self.skips[image["image_id"]] = skip
        return not skip

    def _examine(self, image: dict[str, Any]) -> Skip | None:
        groups = {**dict(image["attributes"]), **({"video": image["video"]} if image["video"] else {})}
        for name, value in groups.items():
            if name in self._caps and self._counts[name, value] >= self._caps[name]:
                return Skip("over a cap", f"{name} {value} already had its {self._caps[name]} picks")
        try:
            small = sketch(load_image(image["path"], _DECODED_SIDE)[0])
        except UnreadableImageError as error:
            return Skip("unreadable", f"{error.path}: {error.reason}")
        if original := self._held_out.original_of(small):
            return Skip("near-copies of holdout images", f"it repeats {original}")
        if self._known:
            if original := self._known.original_of(small):
                return Skip("duplicates", f"it repeats {original}")
            self._known.add(image["image_id"], small)
        self._counts.update(groups.items())
        return None


def _signatures(images: pa.Table, cache: Path) -> dict[str, np.ndarray]:
    """By image id. They are kept, since old images get archived."""
    paths, store = paths_of(images), Store(str(cache / "signatures"))
    known = store.lookup(list(paths), "signature")
    missing, new = [image_id for image_id in paths if image_id not in known], {}
    for image_id in track(missing, "Reading labelled images", len(missing)):
        with suppress(UnreadableImageError):
            new[image_id] = signature(sketch(load_image(paths[image_id], _DECODED_SIDE)[0]))
    if new:
        store.write(list(new), {"signature": np.stack(list(new.values()))})
    return known | new
