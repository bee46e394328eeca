"""Embedding shards of images, here or on a Ray cluster with one model per GPU or worker."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from talisman.embedding.regions import Regions
from talisman.embedding.spec import EmbeddingSpec, Encoder
from talisman.embedding.store import Store
from talisman.support.errors import TalismanError

SHARD_IMAGES = 128


def write_shard(encoder: Encoder, store: Store, paths: Mapping[str, str]) -> None:
    """`paths` are by image id."""
    arrays = Regions.concatenate(list(encoder.embed(list(paths.values())))).columns()
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise TalismanError(
            "The model's output is not finite. Check its weights, or set `precision` to fp32."
        )
    store.write(list(paths), arrays)


@lru_cache(maxsize=1)
def _encoder(spec: EmbeddingSpec, fingerprint: str) -> Encoder:
    """Ray keeps a worker process between tasks, so each loads the model once."""
    if replace(spec).fingerprint != fingerprint:  # a copy, which has to hash the files here
        raise TalismanError(
            "A Ray worker has other model files than this machine. Give all of them the same."
        )
    return spec.build()


def _write_on_worker(
    spec: EmbeddingSpec, fingerprint: str, store: Store, paths: Mapping[str, str]
) -> str | None:
    try:
        write_shard(_encoder(spec, fingerprint), store, paths)
    except TalismanError as error:
        return str(error)  # raised, it would reach the user wrapped in a traceback
    return None


def write_shards_on_ray(
    spec: EmbeddingSpec, store: Store, shards: Iterable[Mapping[str, str]], address: str
) -> None:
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

        for shard in shards:
            running.append(remote.remote(spec, spec.fingerprint, store, shard))
            # Enough are queued to keep every worker busy, and to have an autoscaler add more.
            finish_all_but(2 * int(ray.cluster_resources().get("GPU" if gpus else "CPU", 0)) + 2)
        finish_all_but(0)
    except ray.exceptions.RayError as error:
        raise TalismanError(f"Embedding on Ray failed; finished shards are kept. {error}") from error
    finally:
        ray.shutdown()
