import argparse
import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.speed import __doc__, embedding, growth, interfaces, night, selection, training
from benchmarks.speed.measure import Bench, Row, isolated
from benchmarks.support import print_table
from talisman.support.progress import say

_ON_ANY_DEVICE = (embedding.r50, embedding.dinov2, selection.similarity, training.training)


def gpu(bench: Bench) -> Iterator[Row]:
    if isolated(embedding.best_device) != "cuda":
        say("Skipped the GPU rows: torch sees no GPU")
        return
    for part in _ON_ANY_DEVICE:
        (scratch := bench.scratch / part.__name__).mkdir()
        for row in part(Bench(bench.data, scratch, "cuda")):
            yield replace(row, work=f"GPU: {row.work}")


PARTS = {
    part.__name__: part
    for part in (*_ON_ANY_DEVICE, selection.greedy, night.night, growth.growth, interfaces.interfaces, gpu)
}


def _cells(row: Row) -> list[str]:
    cells = [
        row.work,
        f"{row.ours.seconds:.3g}",
        f"{row.ours.peak_mb:.0f}" if row.ours.peak_mb else "",
        row.peer,
        "",
        "",
        row.note,
    ]
    if row.theirs:
        cells[4:6] = f"{row.theirs.seconds:.3g}", f"{row.theirs.seconds / row.ours.seconds:.2f}"
    return cells


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="holds VOCdevkit/ and bdd100k/")
    options.add_argument(
        "--out", type=Path, default=Path("build/benchmarks/speed"), help="finished parts are kept here"
    )
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = options.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    table = []
    for name in arguments.parts:
        saved = arguments.out / f"{name}.pickle"
        rows = pickle.loads(saved.read_bytes()) if saved.exists() else []
        if not rows:
            with tempfile.TemporaryDirectory(dir=arguments.out.absolute()) as scratch:
                for row in PARTS[name](Bench(arguments.data.absolute(), Path(scratch))):
                    say(f"{row.work}: {row.ours.seconds:.3g} s")
                    rows.append(row)
            saved.write_bytes(pickle.dumps(rows))
        table += map(_cells, rows)
    print_table(["work", "seconds", "peak MB", "beside", "its seconds", "times as fast", "note"], table)


if __name__ == "__main__":
    main()
