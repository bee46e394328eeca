"""Whether decoding and writing could keep up with a GPU, shown with a stand-in for it that takes no time."""

import os
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.speed.measure import Bench, Row, Timing, isolated, timed
from talisman.data.synthetic import generate
from talisman.embedding.shards import SHARD_IMAGES, write_shards
from talisman.embedding.store import Store
from talisman.media.decoding import Fit
from talisman.support.memory import reuse_freed_memory

_FRAMES, _IMAGES = 128, 4096


def generate_frames(folder: Path) -> list[str]:
    """1280x720 JPEGs of street scenes. They have grain, or they would decode much faster than photographs."""
    generate(folder, train=_FRAMES, test=0)
    paths, grain = (
        sorted(folder.glob("images/train/*.jpg")),
        Image.effect_noise((640, 360), 40).convert("RGB"),
    )
    grain = grain.resize((1280, 720))
    for path in paths:
        Image.blend(Image.open(path).resize(grain.size), grain, 0.25).save(path)
    return list(map(str, paths))


def repeated(paths: Sequence[str], count: int) -> Iterator[dict[str, str]]:
    """Shards of `count` images in all, which are those files over and over."""
    images = enumerate(islice(cycle(paths), count))
    while shard := {str(number): path for number, path in islice(images, SHARD_IMAGES)}:
        yield shard


def feed_stand_in(paths: Sequence[str], store: Path, count: int, cores: int) -> Timing:
    """The result is the CPU time of the one thread that drives the model, and of the whole of its process."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import torch

    from talisman.accel.hardware import Hardware

    class NoDevice(Hardware):
        """torch's `meta` device works out shapes, and computes nothing."""

        batch_pixels = Hardware("cuda", torch.float16).batch_pixels

        def upload(self, tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to("meta")

    class NoModel:
        fit, hardware = Fit(560, 14), NoDevice("meta", torch.float16)
        rows = {
            "boxes": torch.rand(SHARD_IMAGES, 60, 4).half(),
            "count": torch.full([SHARD_IMAGES], 60, dtype=torch.int32),
            "vectors": torch.randint(-127, 128, (SHARD_IMAGES, 60, 384), dtype=torch.int8),
            "scales": torch.rand(SHARD_IMAGES, 60, 1).half(),
            "scene": torch.rand(SHARD_IMAGES, 384).half(),
        }

        def encode(self, some: Sequence[str], _pixels: torch.Tensor) -> dict[str, torch.Tensor]:
            return {name: each[: len(some)] for name, each in self.rows.items()}

    def work(images: int) -> np.ndarray:
        started = np.array([time.thread_time(), time.process_time()])
        sum(write_shards({Store(str(store)): NoModel()}, repeated(paths, images), decoders=cores))
        return [time.thread_time(), time.process_time()] - started

    reuse_freed_memory()  # as a real model's loading does
    work(2 * SHARD_IMAGES)
    return timed(lambda: work(count))


def feeding(bench: Bench) -> Iterator[Row]:
    paths = generate_frames(bench.scratch / "frames")
    one, two = (isolated(feed_stand_in, paths, bench.scratch / "store", _IMAGES, cores) for cores in (1, 2))
    note = (
        f"{_IMAGES / two.seconds:,.0f} and {_IMAGES / one.seconds:,.0f} images a second; "
        f"its main thread could take {_IMAGES / two.result[0]:,.0f}, and its whole process, "
        f"were none of that parallel, {_IMAGES / two.result[1]:,.0f}"
    )
    yield Row(f"feed {_IMAGES:,} JPEGs to a model that takes no time", two, "on one core", one, note)
