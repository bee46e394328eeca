"""What the index costs in yield, on BDD100K's real images. So small a pool is made to use it by lower limits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from unittest.mock import patch

import pyarrow as pa

from benchmarks.rare_objects import NIGHT, TASKS, Draw
from benchmarks.speed.generated_store import real_dataset
from benchmarks.speed.measure import Bench, Row
from talisman import Miner
from talisman.data.tables import Dataset, among, rows_of
from talisman.data.targets import Target
from talisman.search import whitened
from talisman.search.query import Query
from talisman.support.progress import track

_DRAWS = 2
_SHORTLISTS = whitened.SHORTLIST, 300


def _hits(miner: Miner, dataset: Dataset, shortlist: int, tasks: Sequence[str]) -> Counter[str]:
    """Target images among the first 100 shown, summed over the tasks and draws, for each kind of evidence."""
    hits = Counter[str]()
    with patch.object(whitened, "MOST_EXACT", shortlist), patch.object(whitened, "SHORTLIST", shortlist):
        for name in track(tasks, "Tasks", len(tasks)):
            for draw in (Draw(miner, dataset, Target.parse(name), seed) for seed in range(_DRAWS)):
                hits["boxes"] += draw.hits(draw.search(draw.query))
                hits["boxes and feedback"] += draw.hits(draw.search(draw.query), feedback=True)
            hits["words"] += draw.hits(draw.search(Query.read(None, texts=TASKS["reported"][name])))
    return hits


def _row(work: str, ours: Counter[str], peer: str, theirs: Counter[str]) -> Row:
    parts = ", ".join(f"{kind} {ours[kind]} of {count}" for kind, count in theirs.items())
    return Row(work, None, peer, None, f"{ours.total() / theirs.total():.1%} of its hits: {parts}")


def index_yield(bench: Bench) -> Iterator[Row]:
    dataset = real_dataset(bench, "bdd")
    pool = dataset.unlabeled().sort_by("image_id")

    def miner(name: str, images: pa.Table = pool) -> Miner:
        return Miner(images, bench.scratch / name, store=str(bench.out / "bdd/store"))

    at_night = [name for name in TASKS["reported"] if name.endswith(NIGHT)]
    others = [name for name in TASKS["reported"] if name not in at_night]
    at_night_by, others_by = (
        {count: _hits(miner("all"), dataset, count, tasks) for count in (len(pool), *_SHORTLISTS)}
        for tasks in (at_night, others)
    )
    exact = at_night_by[len(pool)] + others_by[len(pool)]
    for count in _SHORTLISTS:
        work = f"yield with a shortlist of {count:,} of {len(pool):,}"
        yield _row(work, at_night_by[count] + others_by[count], "the exact scan", exact)

    by_day = rows_of(
        pool, dataset.images["image_id"].filter(among(dataset.attribute("timeofday"), ["daytime"]))
    )
    with patch.object(whitened, "MOST_EXACT", 0):
        miner("drift", by_day).search(text="a bus").next(1, outline=False)
    ours = _hits(miner("drift"), dataset, count, at_night)
    yield _row(
        "the same at night, once the index was begun on daytime alone",
        ours,
        "an index of all at once",
        at_night_by[count],
    )
