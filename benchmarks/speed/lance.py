"""The index beside LanceDB's, at finding the images whose best region is nearest to a direction.

Each side tries its settings, and the quickest that reaches the same recall counts. Both rescore exactly.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.speed.large_fleet import large_fleet
from benchmarks.speed.measure import Bench, Row, Timing, isolated, median, timed
from benchmarks.speed.queries import BEST, box_queries, directions_of, exact_cosines, fleet_miner
from talisman.search.estimates import Estimates
from talisman.search.query import Query
from talisman.search.space import Space

_IMAGES, _RECALL = 32_768, 0.95
_INDEXES = {"IVF_PQ": {"num_sub_vectors": 96}, "IVF_RQ": {}}

Find = Callable[[np.ndarray], np.ndarray]  # a direction, to the rows of its best images


def _build(fleet: Path, folder: Path, kind: str) -> None:
    """LanceDB is given the same whitened regions."""
    import lancedb

    miner = fleet_miner(fleet)
    space = Space(miner.embeddings(), None, miner.pool)
    stored = space.embeddings.read(miner.pool, ["vectors", "scales"])
    _, regions, width = stored.vectors.shape
    schema = pa.schema({"image": pa.int32(), "vector": pa.list_(pa.float32(), width)})

    def batches() -> Iterator[pa.RecordBatch]:
        for rows in np.array_split(np.arange(len(miner.pool)), 128):
            vectors = space.whiten(
                (stored.vectors[rows] * np.float32(stored.scales[rows])).reshape(-1, width)
            )
            yield pa.record_batch(
                [rows.repeat(regions), pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)], schema
            )

    table = lancedb.connect(folder).create_table("regions", batches(), schema, mode="overwrite")
    table.create_index("dot", index_type=kind, **_INDEXES[kind])
    (folder / "done").touch()


def lance_inputs(bench: Bench) -> Path:
    """A fleet of its own, with a LanceDB for each kind of index beside its store."""
    fleet = large_fleet(replace(bench, stored_images=_IMAGES), "lance")
    for kind in _INDEXES:
        if not (fleet / kind / "done").exists():
            isolated(_build, fleet, fleet / kind, kind)
    return fleet


def _quickest(settings: dict[str, Find], directions: np.ndarray, best: np.ndarray) -> Timing:
    """The result names the setting and its recall. If none reaches the recall, it is the one that comes nearest."""
    tried = []
    for name, find in settings.items():
        find(directions[0])
        timings = [timed(partial(find, direction)) for direction in directions]
        recall = np.mean([np.isin(rows, each.result) for rows, each in zip(best, timings, strict=True)])
        tried.append((-min(recall, _RECALL), median(timings).seconds, f"{recall:.1%} with {name}"))
    _, seconds, note = min(tried)
    return Timing(seconds, 0, note)


def _compare(fleet: Path, queries: Sequence[Query]) -> list[Timing]:
    import lancedb

    miner = fleet_miner(fleet)
    pool, space = miner.candidates, Space(miner.embeddings(), None, miner.pool)
    directions, estimates = directions_of(space, queries), Estimates(space, pool)
    best = np.argsort(-exact_cosines(space, miner.pool, directions), axis=0)[:BEST].T
    tables = {kind: lancedb.connect(fleet / kind).open_table("regions") for kind in _INDEXES}

    def ours(count: int, direction: np.ndarray) -> np.ndarray:
        rows = estimates.best(estimates.best_cosines(direction[None], pool)[:, 0], pool, count)
        return rows[np.argsort(-exact_cosines(space, miner.pool.take(rows), direction[None])[:, 0])[:BEST]]

    def theirs(kind: str, probes: int, regions: int, direction: np.ndarray) -> np.ndarray:
        search = tables[kind].search(direction).distance_type("dot").nprobes(probes).refine_factor(1)
        found = search.limit(regions).select(["image", "_distance"]).to_arrow()["image"].to_pylist()
        return np.array(list(dict.fromkeys(found))[:BEST])

    our_settings = {
        f"{count} images rescored": partial(ours, count) for count in (150, 200, 300, 500, 800, 1500)
    }
    their_settings = {
        "{}, {} cells and {} regions rescored".format(*each): partial(theirs, *each)
        for each in product(_INDEXES, (4, 8, 16, 32, 64, 128), (300, 500, 1000, 2000))
    }
    return [_quickest(settings, directions, best) for settings in (our_settings, their_settings)]


def _kb_an_image(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*")) / _IMAGES / 1000


def lance(bench: Bench) -> Iterator[Row]:
    fleet = lance_inputs(bench)
    ours, theirs = isolated(_compare, fleet, isolated(box_queries, bench, fleet))
    index, tables = (
        _kb_an_image(fleet / ".talisman/index-2"),
        min(_kb_an_image(fleet / kind) for kind in _INDEXES),
    )
    note = f"recall {ours.result}; and {theirs.result}. {index:.0f} and {tables:.0f} KB of disk an image"
    yield Row(f"the best {BEST} of {_IMAGES:,} images by their regions", ours, "LanceDB", theirs, note)
