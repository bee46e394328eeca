"""A fleet's week, by the commands of the fleet guide alone, with a labelled dataset standing in for people.

Images arrive over five nights. The schedule fires the first, the third is empty, and the fourth overlaps
a round. Two thirds of the labels come back. Then DVC's most destructive commands and `kill -9` are tried.
"""

import argparse
import json
import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from benchmarks import support
from benchmarks.support import BIN, batches, dvc, run, talisman, wait_for
from talisman.annotations.reading import read_dataset
from talisman.data.split import draw_query, shuffled
from talisman.data.tables import Dataset
from talisman.data.targets import Target
from talisman.workspace.create import update_settings


def ledger_rows(fleet: Path) -> set[str]:
    with closing(sqlite3.connect(fleet / "ledger/ledger.sqlite")) as database:
        return set(database.iterdump())


def live_the_week(
    folder: Path,
    world: Dataset,
    holdout: Dataset,
    target: str,
    model: Sequence[str | Path],
    *,
    per_night: int,
    budget: int,
    kill_in: Sequence[str],
) -> Path:
    fleet, inbox = folder / "fleet", folder / "inbox"
    inbox.mkdir(parents=True)
    query = draw_query(world, [Target.parse(target)], 8, seed=0)
    arrivals = shuffled(world.without(query.image_ids).image_ids, "week")

    def arrive() -> None:
        paths = world.paths
        for image_id in arrivals[:per_night]:
            shutil.copy(paths[image_id], inbox)
        del arrivals[:per_night]

    def label_two_thirds(number: int) -> Path:
        done = world.only(batches(fleet)[number][: budget * 2 // 3])
        return support.write_coco(
            folder / f"back{number}.json", done, lambda image: f"upload/7/0a1b2c3d-{image['image_id']}.jpg"
        )

    files = ["--query", support.write_coco(folder / "query.json", query)]
    files += [
        "--holdout",
        support.write_coco(folder / "holdout.json", holdout, attributes=True),
        "--target",
        target,
    ]
    talisman(folder, "init", "fleet", "--inbox", inbox, *files, *model, "--budget", budget)
    update_settings(
        fleet, {"nightly": {"cron": "* * * * * */20", "timezone": "Europe/Berlin"}, "retrain": {"epochs": 2}}
    )
    print(talisman(fleet, "doctor"))

    arrive()
    with support.serving(fleet, folder):
        wait_for(lambda: batches(fleet), seconds=600, every=0.5)
    arrive()
    assert f"Embedding {per_night} of" in talisman(fleet, "nightly")
    assert "no new images or labels" in talisman(fleet, "nightly")
    assert [len(batch) for batch in batches(fleet)] == [budget] * 2
    talisman(fleet, "labels", "export", "--format", "cvat", "--prelabels")
    for number in (0, 1):
        talisman(fleet, "labels", "import", label_two_thirds(number))

    update_settings(fleet, {"nightly": {"cron": "0 2 * * *"}})
    with support.serving(fleet, folder) as (server, env):
        command = [BIN / "prefect", "deployment", "run", "talisman/round", "--watch", "--watch-interval", "1"]
        with support.started(fleet, *command, env=env, log="round.log") as round_run:
            wait_for(lambda: support.stage_process(server, "train"), seconds=600, every=0.3)
            arrive()
            assert "Waiting for another run" in talisman(fleet, "nightly", env=env)
            assert round_run.wait() == 0, round_run.log.read_text()
        print(run(fleet, BIN / "prefect", "artifact", "ls", env=env))
    assert len(list(fleet.glob("ledger/models/*.pth"))) == 1

    arrive()
    kept = ledger_rows(fleet)
    for stage in kill_in:
        with support.started(fleet, BIN / "talisman", "nightly") as victim:
            wait_for(lambda: support.stage_process(victim, stage), seconds=600, every=0.02)  # noqa: B023
            family = victim.children(recursive=True)
            victim.kill()
            support.all_ended(family)
    talisman(fleet, "nightly")
    for number in range(2, len(batches(fleet))):
        talisman(fleet, "labels", "import", label_two_thirds(number))
    assert kept - {"COMMIT;"} <= ledger_rows(fleet)

    kept, published = ledger_rows(fleet), batches(fleet)
    dvc(fleet, "repro", "--force")
    dvc(fleet, "checkout", "--force")
    dvc(fleet, "gc", "--workspace", "--force")
    assert (ledger_rows(fleet), batches(fleet)) == (kept, published)
    picked = [image_id for batch in published for image_id in batch]
    assert len(picked) == len(set(picked)) >= 4 * budget
    counts = json.loads(talisman(fleet, "status", "--json"))
    assert counts["labeled"] == len(published) * (budget * 2 // 3) == len(picked) - counts["pending"]
    print(talisman(fleet, "status"), talisman(fleet, "why", picked[-1]), talisman(fleet, "report"), sep="\n")
    return fleet


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("dataset", type=Path, help="BDD100K, or its sample")
    options.add_argument("--config", required=True)
    options.add_argument("--checkpoint", type=Path, required=True)
    options.add_argument("--out", type=Path, default=Path("build/benchmarks/week"))
    options.add_argument("--per-night", type=int, default=200)
    arguments, started = options.parse_args(), time.monotonic()
    dataset = read_dataset(arguments.dataset).dataset
    test_ids = dataset.images.filter([split == "test" for split in dataset.images["split"].to_pylist()])[
        "image_id"
    ].to_pylist()
    fleet = live_the_week(
        arguments.out.absolute(),
        dataset.without(test_ids),
        dataset.only(test_ids[: arguments.per_night]),
        "pedestrian@timeofday=night",
        ["--config", arguments.config, "--checkpoint", arguments.checkpoint.absolute()],
        per_night=arguments.per_night,
        budget=15,
        kill_in=["fingerprint", "snapshot", "embed", "select"],
    )
    print(json.dumps(json.loads((fleet / "runs/metrics.json").read_text())["targets"]))
    print(f"The week passed in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
