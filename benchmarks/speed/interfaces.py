"""Each feature through each interface that has it, start-up included, on generated scenes."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.measure import Bench, Row, Timing, command
from benchmarks.support import CONFIG, batches, make_study, serving, write_coco
from talisman.annotations.reading import read_dataset
from talisman.data.split import draw_query
from talisman.data.synthetic import generate
from talisman.data.targets import Target
from talisman.workspace.create import update_settings

Timings = Iterator[tuple[str, Timing]]
_DEPLOYMENTS = {"round": "talisman/round", "nightly": "talisman-nightly/nightly"}


def _copy(workspace: Path, name: str) -> Path:
    return shutil.copytree(workspace, workspace.with_name(f"{workspace.name}-{name}"), symlinks=True)


def _three_ways(work: str, workspace: Path, cli: str, stage: str, deployment: str) -> Timings:
    """The workspace itself is left as the CLI leaves it."""
    yield f"{work}: `dvc repro`", command(_copy(workspace, f"dvc-{cli}"), "dvc", "repro", stage)
    served = _copy(workspace, f"prefect-{cli}")
    with serving(served, served / ".talisman") as (_, env):
        watching = ["deployment", "run", _DEPLOYMENTS[deployment], "--watch", "--watch-interval", 1]
        yield f"{work}: `prefect deployment run`", command(served, "prefect", *watching, env=env)
    yield f"{work}: `talisman {cli}`", command(workspace, "talisman", cli)


def _folder(folder: Path) -> Timings:
    images = "scenes/images/train"
    yield "`talisman inspect`", command(folder, "talisman", "inspect", "scenes")
    options = ["--query", "query.json", "--budget", 20, "--out", "cli"]
    yield "mine: `talisman mine`", command(folder, "talisman", "mine", images, *options)
    program = f"import talisman; talisman.mine({images!r}, 'query.json', 20, 'python')"
    yield "mine: `talisman.mine()`", command(folder, "python", "-c", program)
    yield "mine again, with the vectors stored", command(folder, "talisman", "mine", images, *options)


def _seeded_study(folder: Path) -> Path:
    make_study(study := folder / "study", folder / "scenes")
    command(study, "dvc", "repro", "evaluate-seed@0")
    return study


def _study(study: Path) -> Timings:
    yield from _three_ways("study round", study, "run", "evaluate", "round")
    yield "nothing to do: `dvc repro`", command(study, "dvc", "repro")
    yield "nothing to do: `talisman run`", command(study, "talisman", "run")
    yield "`talisman report`", command(study, "talisman", "report")


def _fleet(folder: Path) -> Timings:
    fleet = folder / "fleet"
    options = ["--inbox", "scenes/images/train", "--query", "query.json", "--budget", 20]
    model = ["--config", CONFIG, "--checkpoint", "study/runs/s0/r0/model.pth"]
    yield "`talisman init`", command(folder, "talisman", "init", fleet, *options, *model)
    yield "`talisman doctor`", command(fleet, "talisman", "doctor")
    yield from _three_ways("first night", fleet, "nightly", "select", "nightly")
    yield "nothing to do: `talisman nightly`", command(fleet, "talisman", "nightly")
    yield "`talisman labels export`", command(fleet, "talisman", "labels", "export")
    back = write_coco(folder / "back.json", read_dataset(folder / "scenes").dataset.only(batches(fleet)[0]))
    yield "`talisman labels import`", command(fleet, "talisman", "labels", "import", back)
    update_settings(fleet, {"retrain": {"epochs": 1}})
    yield "fleet round: `talisman run`", command(fleet, "talisman", "run")


def _measure(folder: Path, count: int) -> dict[str, Timing]:
    generate(folder / "scenes", train=count, test=count // 10, seed=1)
    scenes = read_dataset(folder / "scenes").dataset
    write_coco(folder / "query.json", draw_query(scenes, [Target("motorcycle")], 5, seed=0))
    return dict([*_folder(folder), *_study(_seeded_study(folder)), *_fleet(folder)])


def interfaces(bench: Bench) -> Iterator[Row]:
    small, large = (_measure(bench.scratch / str(count), count) for count in (100, 1000))
    for work, timing in large.items():
        yield Row(f"{work}, 1,000 images", timing, "100 images", small[work])


def rounds_inputs(bench: Bench) -> Path:
    """A study of 100 scenes, with its seed detector trained."""
    folder = bench.out / "speed/rounds"
    if not (folder / "study/runs/s0/r0/metrics.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        generate(folder / "scenes", train=100, test=10, seed=1)
        _seeded_study(folder)
    return folder


def rounds(bench: Bench) -> Iterator[Row]:
    """What Prefect adds."""
    folder = shutil.copytree(rounds_inputs(bench), bench.scratch / "rounds", symlinks=True)
    timings = dict(_study(folder / "study"))
    for work in (
        "study round: `talisman run`",
        "study round: `prefect deployment run`",
        "nothing to do: `talisman run`",
    ):
        plain = timings[work.replace(work.partition(": ")[2], "`dvc repro`")]
        yield Row(
            work, timings[work], "`dvc repro`", plain, f"{timings[work].seconds - plain.seconds:+.1f} s"
        )
