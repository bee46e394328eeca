"""Feeding a model: decoding ahead of it, in batches that need no padding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from talisman.accel.hardware import Hardware
from talisman.support.errors import TalismanError

Source = TypeVar("Source")
Result = TypeVar("Result")


def map_batches(
    sources: Sequence[Source],
    prepare: Callable[[Source], tuple[torch.Tensor, Any]],
    compute: Callable[[list[torch.Tensor], list[Any]], Sequence[Result]],
    hardware: Hardware,
) -> Iterator[Result]:
    """One result per source, in order. `prepare` gives (pixels, context) and runs on other threads.

    Only images of one shape share a batch, since padding would make an image's result depend on its
    neighbours.
    """
    window = 128 if hardware.device == "cuda" else 16
    batch_pixels = hardware.batch_pixels
    with ThreadPoolExecutor(8 if hardware.device == "cuda" else 1) as threads:
        ahead = threads.map(prepare, sources[:window])
        for start in range(0, len(sources), window):
            prepared = list(ahead)
            ahead = threads.map(prepare, sources[start + window : start + 2 * window])
            by_shape = defaultdict(list)
            for index, (pixels, _) in enumerate(prepared):
                by_shape[pixels.shape].append(index)
            results: dict[int, Result] = {}
            for shape, waiting in by_shape.items():
                area = shape[-2] * shape[-1]
                while waiting:
                    batch = waiting[: max(1, batch_pixels // area)]
                    try:
                        computed = compute([prepared[i][0] for i in batch], [prepared[i][1] for i in batch])
                    except torch.OutOfMemoryError as error:
                        batch_pixels = halved(len(batch), error) * area
                        continue
                    results.update(zip(batch, computed, strict=True))
                    waiting = waiting[len(batch) :]
            yield from (results[index] for index in range(len(prepared)))


def halved(images: int, error: torch.OutOfMemoryError) -> int:
    """How many images to try, after a batch of that many did not fit."""
    if images == 1:
        raise TalismanError(
            "One image does not fit the GPU's memory. Free some, or set `device` to cpu."
        ) from error
    return images // 2
