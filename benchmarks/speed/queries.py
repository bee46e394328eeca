"""Questions of the large fleet's pool, from Python, as the page asks them: a screenful, with rough boxes."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.speed.generated_store import real_dataset
from benchmarks.speed.large_fleet import large_fleet
from benchmarks.speed.measure import Bench, Row, Timing, isolated, median, timed
from talisman import Miner, Search
from talisman.data.split import draw_query
from talisman.data.targets import Target
from talisman.kinds import open_workspace
from talisman.search.estimates import Estimates
from talisman.search.query import Query
from talisman.search.space import Space
from talisman.search.whitened import SHORTLIST
from talisman.selection.similarity import RegionScorer, unit
from talisman.workspace.layout import Step
from talisman.workspace.selecting import miner_for

CLASSES = ["boat", "bottle", "bird", "cow", "sofa", "train"]
SCREENFUL, BEST = 24, 100


def fleet_miner(fleet: Path) -> Miner:
    workspace = open_workspace(fleet)
    return miner_for(workspace, workspace.problem(Step()))


def box_queries(bench: Bench, fleet: Path) -> list[Query]:
    """Ten boxes of each class. The models have seen them afterwards, which takes as long whatever the pool."""
    voc, miner = real_dataset(bench, "voc"), fleet_miner(fleet)
    queries = [Query([Target(name)], draw_query(voc, [Target(name)], 10, seed=0)) for name in CLASSES]
    few = Miner(miner.pool[:SCREENFUL], miner.out, store=str(fleet / ".talisman/store"))
    for query in queries:
        few.search(query, words=True).next(1, outline=False)
    return queries


def directions_of(space: Space, queries: Sequence[Query]) -> np.ndarray:
    """(queries, d): the mean of each one's examples."""
    return unit(
        np.stack([space.whiten(space.embeddings.of_boxes(each.examples)).sum(axis=0) for each in queries])
    )


def exact_cosines(space: Space, images: pa.Table, directions: np.ndarray) -> np.ndarray:
    """(images, directions), by reading every vector of those images."""
    scorer = RegionScorer(directions, space.whiten, space.embeddings.spec.hardware)
    return space.embeddings.score(
        images, ["vectors", "scales"], lambda each: [scorer.best_cosines(each.vectors, each.scales)]
    )[0]


def _ask(fleet: Path, queries: Sequence[Query]) -> dict[str, Timing]:
    miner = fleet_miner(fleet)

    def ask(query: Query, words: bool = True) -> Search:
        search = miner.search(query, words=words, ready_only=True)
        assert len(search.next(SCREENFUL, outline=False)) == SCREENFUL
        return search

    def answer(search: Search, is_yes: bool) -> None:
        image_id = search.query.pending["image_id"][-1].as_py()
        search.feedback(**{"accepted" if is_yes else "rejected": [image_id]})
        assert len(search.next(SCREENFUL, outline=False)) == SCREENFUL

    first, *others = (timed(lambda each=each: ask(each)) for each in queries)
    answers = [timed(lambda turn=turn: answer(others[-1].result, turn % 2 == 0)) for turn in range(11)]
    # A number makes a phrase one that the store has not seen.
    phrases = [f"a {name}, {time.time_ns() % 10_000}" for name in CLASSES]
    by_words = [timed(lambda each=each: ask(Query.read(None, texts=each))) for each in phrases]
    no_words = [timed(lambda each=each: ask(each, words=False)) for each in queries]
    timings = {
        "a new query of ten boxes and their name": median(others),
        "the same with words off": median(no_words[1:]),
        "a new query of words alone": median(by_words[1:]),
        "re-ranking after an answer": median(answers),
        "the slowest of those eleven": max(answers, key=lambda each: each.seconds),
        "a process's first query, which checks the index": first,
    }
    return {work: replace(timing, result=None) for work, timing in timings.items()}


def _scan(fleet: Path, queries: Sequence[Query]) -> Timing:
    """Of the regions alone. The result is the share of each query's exact best that its shortlist holds."""
    miner = fleet_miner(fleet)
    space = Space(miner.embeddings(), None, miner.pool)
    directions, estimates = directions_of(space, queries), Estimates(space, miner.candidates)
    shortlists = [
        estimates.best(each, miner.candidates, SHORTLIST)
        for each in estimates.best_cosines(directions, miner.candidates).T
    ]
    timing = timed(lambda: exact_cosines(space, miner.pool, directions))
    best = np.argsort(-timing.result, axis=0)[:BEST].T
    return replace(timing, result=np.mean([np.isin(*pair) for pair in zip(best, shortlists, strict=True)]))


def queries(bench: Bench) -> Iterator[Row]:
    fleet = large_fleet(bench)
    asked = isolated(box_queries, bench, fleet)
    (work, new), *others = isolated(_ask, fleet, asked).items()
    scan = isolated(_scan, fleet, asked)  # last, since it empties the page cache
    note = f"the shortlist holds {scan.result:.1%} of the exact best {BEST}"
    yield Row(f"{work}, {bench.stored_images:,} images", new, "reading every vector", scan, note)
    yield from (Row(*each) for each in others)
