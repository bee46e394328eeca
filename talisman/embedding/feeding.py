"""Keeping models fed: files are decoded ahead of them, and their results fetched behind them."""

import os
import queue
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Protocol, runtime_checkable

import numpy as np
import torch

from talisman.accel.batching import halved
from talisman.accel.hardware import Hardware
from talisman.embedding.regions import Regions
from talisman.media.decoding import DecodingProcess, Fit, Stack, decode

_CHUNK = 16  # files that one decoder takes at a time
_CHUNKS_AT_ONCE = 8  # that a GPU is given
_MOST_DECODERS = 16
_idle_decoders = queue.SimpleQueue[DecodingProcess]()  # kept, for a Ray worker's next shard

Columns = dict[str, torch.Tensor]  # fields of `Regions`
_Batch = tuple[list[int], Columns]  # rows of a shard, and their results


@runtime_checkable
class PixelEncoder(Protocol):
    """An encoder that leaves reading and decoding to this module."""

    fit: Fit
    hardware: Hardware

    def encode(self, paths: Sequence[str], pixels: torch.Tensor) -> Columns:
        """From uint8 (n, 3, h, w) on the device. The results may stay there: nothing should wait for it."""


def decoders_for(hardware: Hardware) -> int:
    """A GPU needs a decoding process on each spare core. A CPU's model is far slower than one decoding thread."""
    return min(_MOST_DECODERS, max(1, len(os.sched_getaffinity(0)) - 1)) if hardware.device == "cuda" else 0


def feed(
    encoders: Sequence[PixelEncoder], shards: Iterable[Sequence[str]], decoders: int = 0
) -> Generator[Callable[[], list[Regions]], None, None]:
    """For each shard of paths, a function that waits for its rows from each encoder. Any thread may call it.

    With `decoders`, that many processes decode, and the device resizes.
    """
    hardware, fits = encoders[0].hardware, [encoder.fit for encoder in encoders]
    runners = [_Runner(encoder, number) for number, encoder in enumerate(encoders)]
    with closing(_decoded(shards, fits, hardware, decoders)) as decoded:
        for paths, chunks in decoded:
            batches: list[list[_Batch]] = [[] for _ in encoders]
            while stacks := list(chain.from_iterable(islice(chunks, _CHUNKS_AT_ONCE if decoders else 1))):
                for runner, own in zip(runners, batches, strict=True):
                    own += runner.run(paths, stacks)
            copied = torch.cuda.Event(blocking=True) if hardware.device == "cuda" else None
            if copied is not None:
                copied.record()
            yield partial(_assemble, batches, copied)


def embed_each(encoder: PixelEncoder, paths: Sequence[str]) -> Iterator[Regions]:
    """`Encoder.embed`, for such an encoder."""
    return (rows()[0] for rows in feed([encoder], [paths]))


def _decoded(
    shards: Iterable[Sequence[str]], fits: Sequence[Fit], hardware: Hardware, decoders: int
) -> Generator[tuple[Sequence[str], Iterator[list[Stack]]], None, None]:
    """Each shard with its chunks, on the device. Decoding runs on into the next shards meanwhile."""

    def allocate(shape: tuple[int, ...]) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.uint8, pin_memory=hardware.device == "cuda")

    def load(paths: Sequence[str], start: int) -> list[Stack]:
        decoder = _take_decoder() if decoders else None
        stacks = (decoder.decode if decoder else decode)(paths[start : start + _CHUNK], fits, allocate)
        if decoder:  # not after an error, which may have left half a reply unread
            _idle_decoders.put(decoder)
        return [
            Stack([start + row for row in rows], sizes, hardware.upload(each)) for rows, sizes, each in stacks
        ]

    threads = ThreadPoolExecutor(max(1, decoders))
    submitted = (
        (paths, threads.submit(load, paths, start))
        for paths in shards
        for start in range(0, len(paths), _CHUNK)
    )
    ahead = deque(islice(submitted, 2 * decoders + 1))

    def next_chunk() -> list[Stack]:
        ahead.extend(islice(submitted, 1))
        return ahead.popleft()[1].result()

    try:
        while ahead:
            paths = ahead[0][0]
            yield paths, (next_chunk() for _ in range(0, len(paths), _CHUNK))
    finally:
        threads.shutdown(cancel_futures=True)


def _take_decoder() -> DecodingProcess:
    try:
        return _idle_decoders.get_nowait()
    except queue.Empty:
        return DecodingProcess()


class _Runner:
    """Only images of one shape share a batch: padding would make an image's result depend on its neighbours."""

    def __init__(self, encoder: PixelEncoder, fit: int) -> None:
        self._encoder, self._fit, self._batch_pixels = encoder, fit, encoder.hardware.batch_pixels

    def run(self, paths: Sequence[str], stacks: Sequence[Stack]) -> Iterator[_Batch]:
        by_size = defaultdict(list)
        for stack in stacks:
            if size := dict(stack.sizes).get(self._fit):
                by_size[size].append(stack)
        for (width, height), alike in by_size.items():
            rows = [row for stack in alike for row in stack.rows]
            pixels = torch.cat([_resized(stack.pixels.permute(0, 3, 1, 2), height, width) for stack in alike])
            while rows:
                batch = rows[: max(1, self._batch_pixels // (height * width))]
                try:
                    columns = self._encoder.encode([paths[row] for row in batch], pixels[: len(batch)])
                except torch.OutOfMemoryError as error:
                    self._batch_pixels = halved(len(batch), error) * height * width
                    continue
                yield batch, {name: each.to("cpu", non_blocking=True) for name, each in columns.items()}
                rows, pixels = rows[len(batch) :], pixels[len(batch) :]


def _resized(pixels: torch.Tensor, *size: int) -> torch.Tensor:
    """As Pillow's bilinear filter does it, to within rounding."""
    if pixels.shape[2:] == size:
        return pixels
    return (
        torch.nn.functional.interpolate(pixels.float(), size, mode="bilinear", antialias=True).round_().byte()
    )


def _assemble(batches: list[list[_Batch]], copied: "torch.cuda.Event | None") -> list[Regions]:
    if copied is not None:
        copied.synchronize()
    assembled = []
    for own in batches:
        order = np.argsort([row for rows, _ in own for row in rows])
        joined = {name: np.concatenate([columns[name].numpy() for _, columns in own]) for name in own[0][1]}
        assembled.append(Regions(**{name: array[order] for name, array in joined.items()}))
    return assembled
