import argparse
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.speed import __doc__, embedding, growth, interfaces, night, selection, training
from benchmarks.speed.features import features
from benchmarks.speed.feeding import feeding
from benchmarks.speed.index_yield import index_yield
from benchmarks.speed.lance import lance, lance_inputs
from benchmarks.speed.large_fleet import large_fleet
from benchmarks.speed.measure import Bench, Row
from benchmarks.speed.queries import queries
from benchmarks.support import print_table
from talisman.support.progress import say

_USUAL = [
    *(night.inbox, night.night, queries, lance, index_yield),
    *(embedding.default_models, embedding.r50, feeding, selection.similarity, selection.greedy),
    *(interfaces.rounds, training.busy, features),
]
PARTS = {part.__name__: part for part in (*_USUAL, training.training, growth.growth, interfaces.interfaces)}


def _cells(row: Row) -> list[str]:
    ours, theirs = row.ours, row.theirs
    return [
        row.work,
        f"{ours.seconds:.3g}" if ours else "",
        f"{ours.peak_mb:.0f}" if ours and ours.peak_mb else "",
        row.peer,
        f"{theirs.seconds:.3g}" if theirs else "",
        f"{theirs.seconds / ours.seconds:.2f}" if ours and theirs else "",
        row.note,
    ]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="holds VOCdevkit/ and bdd100k/")
    options.add_argument(
        "--out", type=Path, default=Path("build/benchmarks"), help="finished work is kept here"
    )
    options.add_argument("--parts", nargs="+", choices=PARTS, default=[part.__name__ for part in _USUAL])
    options.add_argument(
        "--images", type=int, default=1_000_000, help="in the large fleet, at 35 KB of disk each"
    )
    options.add_argument(
        "--prepare", action="store_true", help="only make the large inputs, and time nothing"
    )
    arguments, table = options.parse_args(), []
    (kept := arguments.out.absolute() / "speed").mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.data.absolute(), kept.parent, kept, arguments.images)
    if arguments.prepare:
        for make in (large_fleet, lance_inputs, interfaces.rounds_inputs):
            say(f"Ready: {make(bench)}")
        return
    for name in arguments.parts:
        saved = kept / f"{name}-{arguments.images}.pickle"
        rows = pickle.loads(saved.read_bytes()) if saved.exists() else []
        if not rows:
            with tempfile.TemporaryDirectory(dir=kept) as scratch:
                for row in PARTS[name](replace(bench, scratch=Path(scratch))):
                    say(" | ".join(_cells(row)))
                    rows.append(row)
            saved.write_bytes(pickle.dumps(rows))
        table += map(_cells, rows)
    print_table(["work", "seconds", "peak MB", "beside", "its seconds", "times as fast", "note"], table)


if __name__ == "__main__":
    main()
