"""Embedding shards of images, here or on a Ray cluster with one model per GPU or worker."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from itertools import islice, tee
from typing import Any

import numpy as np

from talisman.embedding.regions import Regions
from talisman.embedding.spec import EmbeddingSpec, Encoder
from talisman.embedding.store import Store
from talisman.support.errors import TalismanError

SHARD_IMAGES = 128
_WRITERS = 4
_SHARDS_PER_GPU_TASK = 32  # so that starting and draining the pipeline counts for little

Shard = Mapping[str, str]  # paths by image id


def write_shards(
    encoders: Mapping[Store, Encoder], shards: Iterable[Shard], decoders: int | None = None
) -> Iterator[int]:
    """Embed each shard into each store, and yield its size once it is safely there.

    On a GPU, or given `decoders`, reading, decoding, the models and writing all overlap, across shards.
    """
    from talisman.embedding.feeding import PixelEncoder, decoders_for, feed  # loads torch

    fed = {store: each for store, each in encoders.items() if isinstance(each, PixelEncoder)}
    if len(fed) < len(encoders):
        for shard in shards:
            for store, encoder in encoders.items():
                _write(store, shard, Regions.concatenate(list(encoder.embed(list(shard.values())))))
            yield len(shard)
        return

    def write(shard: Shard, rows: Callable[[], list[Regions]]) -> int:
        for store, regions in zip(fed, rows(), strict=True):
            _write(store, shard, regions)
        return len(shard)

    models, (shards, to_read) = list(fed.values()), tee(shards)
    decoders = decoders_for(models[0].hardware) if decoders is None else decoders
    writing: deque[Future[int]] = deque()
    with (
        ThreadPoolExecutor(_WRITERS) as writers,
        closing(feed(models, (list(shard.values()) for shard in to_read), decoders)) as results,
    ):
        for shard, rows in zip(shards, results, strict=True):
            writing.append(writers.submit(write, shard, rows))
            # A CPU takes seconds over the next shard, and the news of this one should not wait for that.
            while len(writing) > (_WRITERS if decoders else 0):
                yield writing.popleft().result()
        yield from (each.result() for each in writing)


def _write(store: Store, shard: Shard, regions: Regions) -> None:
    arrays = regions.columns()
    if not all(np.isfinite(array).all() for array in arrays.values() if array.dtype.kind == "f"):
        raise TalismanError(
            "The model's output is not finite. Check its weights, or set `precision` to fp32."
        )
    store.write(list(shard), arrays)


@lru_cache(maxsize=1)
def _encoder(spec: EmbeddingSpec, fingerprint: str) -> Encoder:
    """Ray keeps a worker process between tasks, so each loads the model once."""
    if replace(spec).fingerprint != fingerprint:  # a copy, which has to hash the files here
        raise TalismanError(
            "A Ray worker has other model files than this machine. Give all of them the same."
        )
    return spec.build()


def _write_on_worker(
    spec: EmbeddingSpec, fingerprint: str, store: Store, shards: Sequence[Shard]
) -> str | None:
    try:
        list(write_shards({store: _encoder(spec, fingerprint)}, shards))
    except TalismanError as error:
        return str(error)  # raised, it would reach the user wrapped in a traceback
    return None


def write_shards_on_ray(spec: EmbeddingSpec, store: Store, shards: Iterator[Shard], address: str) -> None:
    """A shard whose worker dies is run again elsewhere; writing one twice does no harm."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError as error:
        raise TalismanError(
            "`store.ray_address` is set, but Ray is absent. Install the `ray` extra."
        ) from error
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise TalismanError(
            f"Cannot join a Ray cluster at {address} ({' '.join(str(error).split())}). Check "
            "`store.ray_address`, and that the cluster has this machine's versions of Python and Ray."
        ) from error
    try:
        gpus = int(spec.device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0)
        # By default Ray ends a GPU worker after each task, and the model would be loaded for every shard.
        remote = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, max_retries=5)(_write_on_worker)
        running: list[Any] = []

        def finish_all_but(count: int) -> None:
            while len(running) > count:
                (done,), running[:] = ray.wait(running)
                if problem := ray.get(done):
                    raise TalismanError(problem)

        while some := list(islice(shards, _SHARDS_PER_GPU_TASK if gpus else 1)):
            running.append(remote.remote(spec, spec.fingerprint, store, some))
            # Enough are queued to keep every worker busy, and to have an autoscaler add more.
            finish_all_but(2 * int(ray.cluster_resources().get("GPU" if gpus else "CPU", 0)) + 2)
        finish_all_but(0)
    except ray.exceptions.RayError as error:
        raise TalismanError(f"Embedding on Ray failed; finished shards are kept. {error}") from error
    finally:
        ray.shutdown()
