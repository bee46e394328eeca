"""What stands between a strategy and its picks: caps, repeats and unreadable files."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from talisman.data.tables import attribute_names, paths_of, rows_except
from talisman.detection.predictions.table import Predictions
from talisman.embedding.store import Store
from talisman.media.images import UnreadableImageError, load_image
from talisman.search.config import DUPLICATE_THRESHOLD, SelectionConfig
from talisman.search.query import Query
from talisman.selection.duplicates import SKETCH_SIDE, Frame, Repeats, signature, sketch
from talisman.support.errors import unknown
from talisman.support.progress import track
from talisman.support.recent import Recent

_DECODED_SIDE = 4 * SKETCH_SIDE


class Skip(NamedTuple):
    """Why an image that would have been picked was not."""

    reason: str  # one of a few, to count by
    detail: str


class Signatures:
    """What duplicate control has worked out of images' pixels. Signatures are stored, since old images get archived."""

    def __init__(self, cache: Path) -> None:
        self._store, self._signatures = Store(str(cache / "signatures")), dict[str, np.ndarray]()
        self._frames: Recent[Frame] = Recent(1000)

    def frame(self, image: Mapping[str, Any]) -> Frame:
        """`image` is a row of IMAGES."""
        if image["image_id"] not in self._frames:
            self._frames[image["image_id"]] = Frame(sketch(load_image(image["path"], _DECODED_SIDE)[0]))
        return self._frames[image["image_id"]]

    def signatures(self, images: pa.Table) -> dict[str, np.ndarray]:
        """By id, of those that can be read or once could."""
        paths, known, new = paths_of(images), self._signatures, {}
        known |= {each: self._frames[each].signature for each in paths if each in self._frames}
        if absent := [each for each in paths if each not in known]:
            known |= self._store.lookup(absent, "signature")
        missing = [each for each in absent if each not in known]
        for image_id in track(missing, "Reading labelled images", len(missing)):
            with suppress(UnreadableImageError):
                new[image_id] = signature(sketch(load_image(paths[image_id], _DECODED_SIDE)[0]))
        if new:
            self._store.write(list(new), {"signature": np.stack(list(new.values()))})
        known |= new
        return {each: known[each] for each in paths if each in known}


class Gate:
    """Admits the would-be picks of one selection, and remembers why it refused the others."""

    def __init__(self, query: Query, pool: pa.Table, config: SelectionConfig, pixels: Signatures) -> None:
        can_cap, threshold = (
            {"video", *(attribute_names(pool) if config.caps else ())},
            config.duplicate_threshold,
        )
        for name in set(config.caps) - can_cap:
            raise unknown("attribute in `select.caps`", name, can_cap)
        self._pixels, self._caps, self._counts = pixels, config.caps, Counter[tuple[str, str]]()
        self.skips: dict[str, Skip] = {}
        # Turning duplicate control off must not let the holdout into training.
        self._held_out = Repeats(pixels.signatures(query.held_out), threshold or DUPLICATE_THRESHOLD)
        self._known = Repeats(pixels.signatures(query.known_images()), threshold) if threshold else None

    def pass_over_unseen(self, pool: pa.Table, predictions: Predictions) -> list[str]:
        """The ids of the images that the model never saw, which a strategy cannot rank by its doubt."""
        skip = Skip("not known to have been run", "the predictions say nothing of it")
        unseen = rows_except(pool, predictions.seen)["image_id"].to_pylist()
        self.skips |= dict.fromkeys(unseen, skip)
        return unseen

    def admit(self, image: Mapping[str, Any], matched_box: Callable[[], np.ndarray | None]) -> bool:
        """Whether that row of IMAGES may be picked. If so, it counts as picked."""
        if skip := self._examine(image, matched_box):
            self.skips[image["image_id"]] = skip
        return not skip

    def _examine(self, image: Mapping[str, Any], matched_box: Callable[[], np.ndarray | None]) -> Skip | None:
        groups = {**dict(image["attributes"]), **({"video": image["video"]} if image["video"] else {})}
        for name, value in groups.items():
            if name in self._caps and self._counts[name, value] >= self._caps[name]:
                return Skip("over a cap", f"{name} {value} already had its {self._caps[name]} picks")
        try:
            frame = self._pixels.frame(image)
        except UnreadableImageError as error:
            return Skip("unreadable", f"{error.path}: {error.reason}")
        if original := self._held_out.original_of(frame, matched_box):
            return Skip("near-copies of holdout images", f"it repeats {original}")
        if self._known:
            if original := self._known.original_of(frame, matched_box):
                return Skip("duplicates", f"it repeats {original}")
            self._known.add(image["image_id"], frame.signature)
        self._counts.update(groups.items())
        return None
