"""Training a ResNet-18 detector: beside the same config and loop in stock fp32, and beside a busy process."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from unittest.mock import patch

from benchmarks.speed.measure import Bench, Row, Timing, isolated, median, timed
from benchmarks.support import CONFIG, FOLDERS, started
from talisman.annotations.reading import read_dataset
from talisman.data.split import split_study
from talisman.data.synthetic import generate
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles, find_config
from talisman.detection.protocols import Training
from talisman.evaluation.average_precision import score_detections
from talisman.study.settings import Split


def _train(bench: Bench, is_stock: bool, has_stock_roi_align: bool = False) -> Timing:
    import torch

    from talisman.accel.hardware import Hardware
    from talisman.detection.mmdet import hooks, training

    dataset = read_dataset(bench.data / FOLDERS["voc"], bench.scratch / "scan.parquet").dataset
    split = split_study(dataset, [Target(name) for name in ("boat", "bottle")], 0, **Split().model_dump())
    folder, precision = bench.scratch / f"{is_stock} {has_stock_roi_align}", "fp32" if is_stock else "auto"
    files = DetectorFiles(find_config("faster_rcnn_r18_320"), folder / "model.pth")
    hardware = Hardware.choose("cpu", precision)
    job = Training(files.config, dataset.classes, folder, files.checkpoint, hardware)

    def stock_layout(model: torch.nn.Module, _: Hardware) -> None:
        model.to(memory_format=torch.contiguous_format)
        for layer in model.roi_head.bbox_roi_extractor.roi_layers:
            layer.use_torchvision = has_stock_roi_align

    with ExitStack() as stock:
        if is_stock:
            stock.enter_context(patch.object(training, "use_fast_layers", stock_layout))
            stock.enter_context(patch.object(hooks.FastTrainingHook, "before_train"))
        timing = timed(lambda: training.train(job, split.labeled))
    found = files.detect(split.test.paths, "cpu", precision)
    return Timing(
        timing.seconds, timing.peak_mb, 100 * score_detections(split.test, found, [], "area")["map"]
    )


def training(bench: Bench) -> Iterator[Row]:
    ours = isolated(_train, bench, False)
    for peer, has_stock_roi_align in (("stock fp32", True), ("stock fp32, given Talisman's RoIAlign", False)):
        stock = isolated(_train, bench, True, has_stock_roi_align)
        note = f"mAP {ours.result:.1f} and {stock.result:.1f}"
        yield Row("train `faster_rcnn_r18_320` on VOC's seed set", ours, peer, stock, note)


def _train_briefly(bench: Bench, name: str) -> Timing:
    from talisman.accel.hardware import Hardware
    from talisman.detection.mmdet import training

    scenes, folder = read_dataset(bench.scratch / "scenes").dataset, bench.scratch / name
    job = Training(
        find_config(CONFIG), scenes.classes, folder, folder / "model.pth", Hardware.choose("cpu"), epochs=3
    )
    return timed(lambda: training.train(job, scenes))


def busy(bench: Bench) -> Iterator[Row]:
    generate(bench.scratch / "scenes", train=120, test=0)

    def on(threads: int, turn: int) -> Timing:
        with patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
            return isolated(_train_briefly, bench, f"{threads} {turn}")

    with started(bench.scratch, sys.executable, "-c", "while True: pass"):
        two, one = map(median, zip(*((on(2, turn), on(1, turn)) for turn in range(3)), strict=True))
    yield Row("train on two threads beside one busy process", two, "on one, likewise", one)
