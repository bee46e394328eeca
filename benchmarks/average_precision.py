"""What 100 picks a round are worth in AP, for each method, on the VOC and BDD100K samples."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks.ap_study import METHODS, TASKS, SeedStudy
from benchmarks.support import print_table


def spread(values: Sequence[float]) -> str:
    """The mean and standard deviation over seeds."""
    return f"{mean(values):.1f} ± {stdev(values):.1f}" if len(values) > 1 else f"{values[0]:.1f}"


def row(studies: Sequence[SeedStudy], method: str, number: int) -> list[object]:
    """The gain is over random's picks in the same seed and round."""
    own, random = ([study.metrics(name, number) for study in studies] for name in (method, "random"))
    gains = [
        100 * (ours["target_ap"] - theirs["target_ap"]) for ours, theirs in zip(own, random, strict=True)
    ]
    return [
        method if number else "seed set",
        number,
        len(studies),
        spread([each["target_images"] for each in own]),
        spread([100 * each["target_ap"] for each in own]),
        spread(gains),
        " ".join(f"{gain:.1f}" for gain in gains),
        spread([100 * each["map"] for each in own]),
    ]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="holds VOCdevkit/ and bdd100k/")
    options.add_argument(
        "--out", type=Path, default=Path("build/benchmarks"), help="finished work is kept here"
    )
    options.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--rounds", type=int, default=2)
    options.add_argument("--bdd-width", type=int, choices=[640, 960], default=640, help="of its detector")
    options.add_argument("--device", default="auto")
    options.add_argument("--finished", action="store_true", help="print what is finished, and run nothing")
    given = options.parse_args()
    steps = [("random", 0), *((name, n) for n in range(1, given.rounds + 1) for name in given.methods)]
    for task in given.tasks:
        seeds = [
            SeedStudy(given.data, given.out.absolute(), given.device, task, seed, given.bdd_width)
            for seed in range(given.seeds)
        ]
        rows = []
        for method, number in steps:
            done = [each for each in seeds if each.is_done(method, number) and each.is_done("random", number)]
            if studies := done if given.finished else seeds:
                rows.append(row(studies, method, number))
        print_table([task, "round", "seeds", "target images", "target AP", "gain", "by seed", "mAP"], rows)


if __name__ == "__main__":
    main()
