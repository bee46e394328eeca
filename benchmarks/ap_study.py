"""One seed of a `cpu` study, run in this process. Whatever it finishes is kept, and never done again."""

import shutil
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.support import FOLDERS
from talisman.accel.hardware import Hardware
from talisman.annotations.reading import read_dataset
from talisman.data.split import Split, shuffled, split_study
from talisman.data.tables import Dataset
from talisman.data.targets import Target, hits
from talisman.detection.files import DetectorFiles, find_config
from talisman.detection.protocols import TRAINERS, Training
from talisman.evaluation.average_precision import score_detections
from talisman.evaluation.mining_yield import count_targets
from talisman.search.miner import Miner
from talisman.search.query import Query
from talisman.study.presets import preset_settings
from talisman.study.settings import Round, StudySettings
from talisman.support.files import read_json, write_json
from talisman.support.parquet import read_table, write_table

# All of a dataset's targets are rare in its seed set, so its tasks share a seed model and the random picks.
TASKS = {
    "boat-bottle": ("voc", ["boat", "bottle"]),
    "night-pedestrian": ("bdd", ["pedestrian@timeofday=night"]),
    "cow": ("voc", ["cow"]),
    "rider": ("bdd", ["rider"]),
}
METHODS = ("random", "targeted-entropy", "paper", "default", "prefer-misses", "ceiling")


@cache
def _read(folder: Path, scan_cache: Path) -> Dataset:
    return read_dataset(folder, scan_cache).dataset


@dataclass(frozen=True)
class SeedStudy:
    """Round 0 is the seed model, which every method shares."""

    data: Path
    out: Path
    device: str
    task: str
    seed: int
    bdd_width: int = 640  # the preset's 960 px takes over twice as long

    def is_done(self, method: str, number: int) -> bool:
        return (self._folder(method, number) / "detections.parquet").exists()

    def metrics(self, method: str, number: int) -> dict[str, Any]:
        """Of that round's model, on the test split. `target_images` counts the picks of all rounds so far."""
        path, test = self._folder(method, number) / "detections.parquet", self._split.test
        if not path.exists() and method == "prefer-misses" and self._picks_as_default(method, number):
            for name in ("model.pth", path.name):  # training is deterministic
                shutil.copyfile(self._folder("default", number) / name, path.with_name(name))
        if not path.exists():
            write_table(path, self._detector(method, number).detect(test.paths, self.device, "auto"))
        scores = score_detections(
            test, read_table(path), self._targets, self._settings.evaluate.interpolation
        )
        return {**scores, "target_images": self._yield_of(self._picked(method, number))}

    def _picks_as_default(self, method: str, number: int) -> bool:
        return self.is_done("default", number) and all(
            set(self._picks(method, n)) == set(self._picks("default", n)) for n in range(1, number + 1)
        )

    def _folder(self, method: str, number: int) -> Path:
        name = method if method == "random" else f"{self.task}-{method}"
        seed = f"s{self.seed}-{self._settings.detector.config}"
        return self._shared / seed / (f"{name}/r{number}" if number else "r0")

    @cached_property
    def _shared(self) -> Path:
        return self.out / TASKS[self.task][0]

    @cached_property
    def _dataset(self) -> Dataset:
        return _read(self.data / FOLDERS[TASKS[self.task][0]], self._shared / "scan.parquet")

    @cached_property
    def _targets(self) -> list[Target]:
        return [Target.parse(name) for name in TASKS[self.task][1]]

    @cached_property
    def _settings(self) -> StudySettings:
        own = [names for dataset, names in TASKS.values() if dataset == TASKS[self.task][0]]
        given = {"dataset": "", "targets": list(chain(*own)), "rounds": [Round.number(1).model_dump()]}
        if TASKS[self.task][0] == "bdd":
            given["detector"] = {"config": f"faster_rcnn_dinov2_{self.bdd_width}"}
        return StudySettings.checked({**preset_settings("cpu", self._dataset, len(own[0])), **given})

    @cached_property
    def _split(self) -> Split:
        rare = [Target.parse(name) for name in self._settings.targets]
        return split_study(self._dataset, rare, self.seed, **self._settings.split.model_dump())

    def _yield_of(self, image_ids: list[str]) -> int:
        return count_targets(self._split.pool.only(image_ids), self._targets)[0]

    def _picked(self, method: str, last: int) -> list[str]:
        return [image_id for number in range(1, last + 1) for image_id in self._picks(method, number)]

    def _labeled(self, method: str, number: int) -> Dataset:
        return self._dataset.only([*self._split.labeled.image_ids, *self._picked(method, number)])

    def _picks(self, method: str, number: int) -> list[str]:
        path = self._folder(method, number) / "picks.json"
        if not path.exists():
            write_json(path, self._select(method, number))
        return read_json(path)

    def _select(self, method: str, number: int) -> list[str]:
        """Two methods are told the pool's labels: the ceiling, and the paper's, to keep its better function."""
        earlier = self._picked(method, number - 1)
        pool = self._split.pool.without(earlier)
        config = self._settings.select.model_copy(update={"prefer_misses": method == "prefer-misses"})
        if method == "ceiling":
            with_target = shuffled(hits(pool, self._targets).image_ids, f"ceiling {self.seed}")
            others = shuffled(pool.without(with_target).image_ids, f"ceiling {self.seed}")
            return [*with_target, *others][: config.budget]
        query = Query(
            self._targets,
            hits(self._split.query, self._targets),
            self._labeled(method, number - 1),
            held_out=self._split.test.unlabeled(),
            model=self._detector(method, number - 1),
        ).with_hits(self._split.pool.only(earlier))
        reads_detector = method in ("paper", "targeted-entropy")
        miner = Miner(
            pool.unlabeled(),
            self._shared,
            embedder="detector" if reads_detector else "dinov2",
            known=pa.concat_tables([query.labeled_sample().images, query.examples.images]),
            detector=self._detector(method, number - 1) if reads_detector else None,
            device=self.device,
        )

        def picks_of(strategy: str) -> list[str]:
            search = miner.search(query, strategy=strategy, seed=[self.seed, number], **config.model_dump())
            return search.next(outline=False)["image_id"].to_pylist()

        strategies = {"paper": ["flmi", "gcmi"], "default": ["gcmi"], "prefer-misses": ["gcmi"]}.get(
            method, [method]
        )
        return max(map(picks_of, strategies), key=self._yield_of)

    def _detector(self, method: str, number: int) -> DetectorFiles:
        settings, folder = self._settings, self._folder(method, number)
        config, features = find_config(settings.detector.config), self.out / "features"
        if not (folder / "model.pth").exists():
            schedule = settings.retrain if number else settings.train
            training = Training(
                config,
                self._dataset.classes,
                folder / "unfinished",
                folder / "model.pth",
                Hardware.choose(self.device, settings.precision),
                self.seed,
                self._detector(method, number - 1).checkpoint if number else None,
                schedule.epochs,
                schedule.lr_scale,
                new_images=self._picks(method, number) if number else (),
                repeat_new=settings.retrain.repeat_new,
                feature_cache=features,
            )
            TRAINERS["mmdet"](training, self._labeled(method, number))
            shutil.rmtree(training.work_dir)
        return DetectorFiles(config, folder / "model.pth", feature_cache=features)
