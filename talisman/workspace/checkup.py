"""The checks of `talisman doctor`. Each really does, on a small scale, what a run will need."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
from PIL import Image

from talisman.accel.hardware import Hardware
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.detection.protocols import Training
from talisman.embedding.spec import ENCODERS, PROPOSERS
from talisman.media.images import load_image
from talisman.search.query import Query
from talisman.support.errors import TalismanError
from talisman.workspace.layout import Problem, Workspace
from talisman.workspace.selecting import miner_for

_HEADROOM = 1e9  # for checkpoints and tables


def checkup(workspace: Workspace) -> Iterator[tuple[str, bool, str]]:
    """(What was checked, whether it passed, what was found)."""
    checks = _Checks(workspace)
    names = ["device", "data", "classes", "detector", "training", "embedder", "disk"]
    for name, check in ({name: getattr(checks, name) for name in names} | workspace.checks()).items():
        try:
            yield name, True, check()
        except TalismanError as error:
            yield name, False, str(error)


def _one_box_in(path: str, classes: list[str]) -> Dataset:
    """Something to take a step on, where nothing is labelled yet."""
    width, height = load_image(path)[1]
    box = {"label": next(iter(classes), "object"), "x1": 0, "y1": 0, "x2": width / 2, "y2": height / 2}
    image = {"image_id": "one", "path": path, "width": width, "height": height}
    return Dataset.from_rows([image], [{"image_id": "one", **box}])


class _Checks:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._settings = workspace, workspace.settings
        self._checkpoint = workspace.given_checkpoint
        self._bytes_per_image = 0

    @cached_property
    def _labels(self) -> Dataset:
        given = (
            self._workspace.read(name, path).dataset
            for name, path in self._workspace.datasets.items()
            if path
        )
        return reduce(Dataset.updated, given, Dataset.empty())

    @cached_property
    def _pool(self) -> tuple[int, str]:
        return self._workspace.pool_files(self._labels)

    @contextmanager
    def _picture(self) -> Iterator[str]:
        """A labelled image's path. A fleet that searches by words alone has none, and gets noise."""
        with tempfile.NamedTemporaryFile(suffix=".png") as noise:
            Image.effect_noise((224, 224), 64).save(noise.name)
            yield next(iter(self._labels.paths.values()), noise.name)

    def device(self) -> str:
        hardware = Hardware.choose(self._settings.device, self._settings.precision)
        return f"{hardware.device}, {str(hardware.dtype).removeprefix('torch.')}"

    def data(self) -> str:
        for target in self._settings.targets if len(self._labels) else ():
            Target.parse(target).check(self._labels)
        return f"{len(self._labels):,} labelled images{self._pool[1]}"

    def classes(self) -> str:
        if not (known := self._workspace.model_classes()):
            return ", ".join(self._labels.classes)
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
        config = self._workspace.detector_config
        if not self._checkpoint:
            return f"there is no checkpoint, so the first round trains {config.name}"
        with self._picture() as path:
            found = self._workspace.detect(self._checkpoint, {"one": path})
        return f"{config.name} runs with the ops at hand, and found {found.num_rows} boxes in one image"

    def training(self) -> str:
        settings, config = self._settings, self._workspace.detector_config
        if settings.detector.backend != "mmdet":
            return f"not tried: the back end {settings.detector.backend} does it"
        from talisman.detection.mmdet.training import try_training

        known = self._workspace.model_classes()
        schedule = (
            settings.retrain if self._checkpoint and settings.retrain.start == "previous" else settings.train
        )
        with self._picture() as path:
            labels = self._labels if self._labels.objects.num_rows else _one_box_in(path, known)
            classes = list(dict.fromkeys([*known, *labels.classes]))
            hardware = Hardware.choose(settings.device, settings.precision)
            start_from = self._checkpoint if settings.retrain.start == "previous" else None
            trial = Training(
                config, classes, Path(), Path(), hardware, 0, start_from, schedule.epochs, schedule.lr_scale
            )
            try_training(trial, labels)
        return f"{config.name} took a step"

    def embedder(self) -> str:
        embed = self._settings.embed
        reads_detector = ENCODERS[embed.embedder].reads_detector or PROPOSERS[embed.regions].reads_detector
        if reads_detector and not self._checkpoint and self._workspace.all_steps()[0].round:
            return "not tried: it needs round 0's detector"
        problem = Problem(self._labels.images, Query([]), "gcmi", self._checkpoint, self._checkpoint)
        with self._picture() as path:
            for embeddings in miner_for(self._workspace, problem).stores(self._settings.select):
                list(embeddings.encoder.describe([path], [np.array([[0.0, 0.0, 8.0, 8.0]])]))
                row = next(embeddings.encoder.embed([path]))
                self._bytes_per_image += sum(array.nbytes for array in row.columns().values())
                embeddings.store.index()
        return f"{embed.embedder} runs, and stores {self._bytes_per_image / 1000:.0f} KB an image"

    def disk(self) -> str:
        stored = sum(file.stat().st_size for file in self._workspace.cache.glob("store/*/*.parquet"))
        vectors = (
            0 if self._settings.store.location else max(0, self._bytes_per_image * self._pool[0] - stored)
        )
        needed, free = vectors + _HEADROOM, shutil.disk_usage(self._workspace.root).free
        finding = f"{free / 1e9:.1f} GB is free, and about {needed / 1e9:.1f} GB is needed"
        if free < needed:
            raise TalismanError(f"{finding}. Free some, or point `store.location` elsewhere.")
        return finding
