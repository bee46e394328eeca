"""The checks of `talisman doctor`. Each really does, on a small scale, what a run will need."""

import shutil
from collections.abc import Iterator
from functools import cached_property, reduce

from talisman.accel.hardware import Hardware
from talisman.annotations.manifest import SCAN_CACHE
from talisman.annotations.reading import read_dataset
from talisman.data.tables import Dataset, xyxy_of
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles
from talisman.evaluation.detections import detect
from talisman.fleet.labeling import label_studio
from talisman.media.inbox import MEDIA_SUFFIXES, count_by_kind
from talisman.media.scan import Listing, list_location
from talisman.support.errors import TalismanError
from talisman.workspace.inputs import vectors_for
from talisman.workspace.layout import Workspace
from talisman.workspace.models import detector_config, given_checkpoint

_HEADROOM = 1e9  # for checkpoints and tables


def checkup(workspace: Workspace) -> Iterator[tuple[str, bool, str]]:
    """(What was checked, whether it passed, what was found)."""
    checks = _Checks(workspace)
    names = ["device", "data", "classes", "detector", "embedder", "disk", *["labeling"] * workspace.is_fleet]
    for name in names:
        try:
            yield name, True, getattr(checks, name)()
        except TalismanError as error:
            yield name, False, str(error)


class _Checks:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._settings = workspace, workspace.settings
        self._checkpoint = given_checkpoint(workspace)
        self._bytes_per_image = 0

    @cached_property
    def _labels(self) -> Dataset:
        paths = filter(None, self._workspace.datasets.values())
        return reduce(
            Dataset.updated,
            (read_dataset(path, self._workspace.cache / SCAN_CACHE).dataset for path in paths),
        )

    @cached_property
    def _inbox(self) -> Listing:
        return list_location(self._workspace.resolve(self._workspace.fleet.inbox.location), MEDIA_SUFFIXES)

    @property
    def _pool_size(self) -> int:
        return len(self._inbox.files if self._workspace.is_fleet else self._labels)

    def device(self) -> str:
        hardware = Hardware.choose(self._settings.device, self._settings.precision)
        return f"{hardware.device}, {str(hardware.dtype).removeprefix('torch.')}"

    def data(self) -> str:
        for target in self._settings.targets:
            Target.parse(target).check(self._labels)
        found = f"{len(self._labels):,} labelled images"
        if not self._workspace.is_fleet:
            return found
        closed = "".join(f"; {folder}: {reason}" for folder, reason in self._inbox.closed[:3])
        return f"{found}, and {count_by_kind(self._inbox.files)} to pick from{closed}"

    def classes(self) -> str:
        if not self._checkpoint:
            return ", ".join(self._labels.classes)
        known = DetectorFiles(detector_config(self._workspace), self._checkpoint).classes()
        spelling = {name.casefold(): name for name in known}
        new = [name for name in self._labels.classes if name not in known]
        for name in new:
            if name.casefold() in spelling:
                raise TalismanError(
                    f"The labels say {name!r} and the model {spelling[name.casefold()]!r}. Rename the labels' class."
                )
        return f"the model knows {len(known)}" + (
            f"; training will add {', '.join(new)}" if new else ", the labels' among them"
        )

    def detector(self) -> str:
        config, settings = detector_config(self._workspace), self._settings
        if not self._checkpoint:
            return f"there is no checkpoint, so the first round trains {config.name}"
        one_image = self._labels.only(self._labels.image_ids[:1]).paths
        found = detect(
            DetectorFiles(config, self._checkpoint), one_image, settings.device, settings.precision
        )
        return f"{config.name} runs with the ops at hand, and found {found.num_rows} boxes in one image"

    def embedder(self) -> str:
        embed = self._settings.embed
        if not (self._workspace.is_fleet or self._checkpoint) and "detector" in (
            embed.embedder,
            embed.regions,
        ):
            return "not tried: it needs round 0's detector"
        vectors = vectors_for(self._workspace, "gcmi", self._checkpoint, self._checkpoint)
        assert vectors
        embedder, boxes = vectors.spec.build(), self._labels.boxes[:1]
        path = self._labels.paths[boxes["image_id"][0].as_py()]
        list(embedder.describe([path], [xyxy_of(boxes)]))
        self._bytes_per_image = sum(array.nbytes for array in next(embedder.embed([path])).values())
        vectors.store.index()
        return f"{embed.embedder} runs, and stores {self._bytes_per_image / 1000:.0f} KB an image"

    def disk(self) -> str:
        stored = sum(file.stat().st_size for file in self._workspace.cache.glob("store/*/*.parquet"))
        vectors = (
            0 if self._settings.store.location else max(0, self._bytes_per_image * self._pool_size - stored)
        )
        needed, free = vectors + _HEADROOM, shutil.disk_usage(self._workspace.root).free
        finding = f"{free / 1e9:.1f} GB is free, and about {needed / 1e9:.1f} GB is needed"
        if free < needed:
            raise TalismanError(f"{finding}. Free some, or point `store.location` elsewhere.")
        return finding

    def labeling(self) -> str:
        with label_studio.connect(self._workspace.fleet.nightly.label_studio_project) as project:
            return (
                "Label Studio answers"
                if project
                else f"by files, since {label_studio.URL_VARIABLE} is not set"
            )
