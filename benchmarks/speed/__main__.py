import argparse
import pickle
import tempfile
from pathlib import Path

from benchmarks.speed import __doc__, embedding, selection
from benchmarks.studies import print_table

PARTS = {
    each.__name__: each for each in (embedding.r50, embedding.dinov2, selection.similarity, selection.greedy)
}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="holds bdd100k/")
    options.add_argument(
        "--out", type=Path, default=Path("build/benchmarks/speed"), help="finished parts are kept here"
    )
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = options.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    table = []
    for name in arguments.parts:
        saved = arguments.out / f"{name}.pickle"
        if not saved.exists():
            with tempfile.TemporaryDirectory(dir=arguments.out.absolute()) as scratch:
                saved.write_bytes(pickle.dumps(list(PARTS[name](arguments.data.absolute(), Path(scratch)))))
        for row in pickle.loads(saved.read_bytes()):
            peer = [row.peer, f"{row.theirs.seconds:.3g}", f"{row.theirs.seconds / row.ours.seconds:.2f}"]
            table.append([row.work, f"{row.ours.seconds:.3g}", round(row.ours.peak_mb), *peer, row.note])
    print_table(["work", "seconds", "peak MB", "beside", "its seconds", "times as fast", ""], table)


if __name__ == "__main__":
    main()
