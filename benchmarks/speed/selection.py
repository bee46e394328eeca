"""Similarity and `maximize` beside their peers, on generated vectors."""

from collections.abc import Iterator

import numpy as np

from benchmarks.speed.measure import Bench, Row, Timing, in_turns, isolated, timed
from talisman import maximize
from talisman.embedding.shards import SHARD_IMAGES
from talisman.embedding.store import Arrays, Store

_SHARDS, _REGIONS, _WIDTH = 24, 100, 1024


def _shard(number: int) -> np.ndarray:
    return (
        np.random.default_rng(number).random((SHARD_IMAGES, _REGIONS, _WIDTH), np.float32).astype(np.float16)
    )


def _query() -> np.ndarray:
    """Ten images of one box each."""
    return np.random.default_rng(99).random((10, 1, _WIDTH), np.float32)


def _streamed(bench: Bench) -> Timing:
    from talisman.accel.hardware import Hardware, one_thread
    from talisman.selection.similarity import RegionScorer

    hardware, store = Hardware.choose("cpu"), Store(str(bench.scratch))
    scorer = RegionScorer(_query()[:, 0], None, hardware)

    def best(arrays: Arrays) -> Arrays:
        return {"best": scorer.best_cosines(arrays["vectors"])}

    def score() -> float:
        index, threads = store.index(), hardware.threads
        with one_thread():
            shards = store.scan(index, index.image_ids, ["vectors"], one_thread()(best), threads)
            return float(np.concatenate([arrays["best"] for _, arrays in shards]).mean())

    return timed(score)


def _in_memory() -> Timing:
    pool, query = np.concatenate([_shard(number) for number in range(_SHARDS)], dtype=np.float32), _query()

    def score() -> float:
        regions, boxes = (each / np.linalg.norm(each, axis=-1, keepdims=True) for each in (pool, query))
        return float(np.mean([np.tensordot(regions, image, (2, 1)).max(axis=(1, 2)) for image in boxes]))

    return timed(score)


def similarity(bench: Bench) -> Iterator[Row]:
    for number in range(_SHARDS):
        Store(str(bench.scratch)).write(
            [f"{number}-{row}" for row in range(SHARD_IMAGES)], {"vectors": _shard(number)}
        )
    ours, theirs = in_turns((_streamed, bench), (_in_memory,))
    note = f"mean similarity {ours.result:.5f} and {theirs.result:.5f}"
    yield Row(
        f"similarity of {_SHARDS * SHARD_IMAGES:,} images, 100 x 1024 each",
        ours,
        "NumPy, all in RAM",
        theirs,
        note,
    )


def _greedy(function: str, rows: int, with_submodlib: bool) -> Timing:
    import submodlib

    matrix = np.random.default_rng(0).random((rows, 20), np.float32)
    peer = {
        "flmi": submodlib.FacilityLocationVariantMutualInformationFunction,
        "gcmi": submodlib.GraphCutMutualInformationFunction,
    }[function]

    def theirs() -> list[int]:
        built = peer(n=rows, num_queries=20, query_sijs=matrix)
        return [index for index, _ in built.maximize(500, "LazyGreedy", show_progress=False)]

    timing = timed(theirs if with_submodlib else lambda: maximize(matrix, 500, function).indices)
    chosen = matrix[timing.result].astype(np.float64)
    value = chosen.max(axis=0).sum() + chosen.max(axis=1).sum() if function == "flmi" else 2 * chosen.sum()
    return Timing(timing.seconds, timing.peak_mb, value)


def greedy(_bench: Bench) -> Iterator[Row]:
    for rows in (10_000, 1_000_000):
        for function in ("flmi", "gcmi"):
            ours, theirs = (
                isolated(_greedy, function, rows, with_submodlib) for with_submodlib in (False, True)
            )
            note = f"objective {ours.result:.3f} and {theirs.result:.3f}"
            yield Row(
                f"`maximize` {function}, {rows:,} x 20, budget 500",
                ours,
                "submodlib lazy greedy",
                theirs,
                note,
            )
