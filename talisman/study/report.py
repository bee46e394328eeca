"""What a study's report shows: curves, a table, picks, and misses that became detections."""

from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from talisman.data.targets import Target
from talisman.evaluation.comparison import FOUND_SCORE, found_scores
from talisman.media.drawing import FOUND, MISS, picture
from talisman.reporting.pages import box_of
from talisman.reporting.plots import Metrics, Runs, Series, curves
from talisman.study.layout import StudyLayout
from talisman.support.errors import TalismanError
from talisman.support.files import read_json
from talisman.support.parquet import read_table
from talisman.workspace.catalog import Catalog
from talisman.workspace.layout import Step

_GALLERY = 12


def _finished(workspace: StudyLayout, seed: int, strategy: str) -> list[Step]:
    steps = [Step(seed), *(Step(seed, strategy, listed.n) for listed in workspace.settings.rounds)]
    return list(takewhile(lambda step: (workspace.run(step) / "metrics.json").exists(), steps))


def study_page(workspace: StudyLayout) -> dict[str, Any]:
    """What the report's template shows, from the rounds that have finished."""
    settings = workspace.settings
    steps = {
        name: [done for seed in settings.seeds if (done := _finished(workspace, seed, name))]
        for name in settings.strategies
    }
    if not all(steps.values()):
        raise TalismanError("No round has finished yet. Run `talisman run` first.")
    runs = {
        name: [[read_json(workspace.run(step) / "metrics.json") for step in seed] for seed in seeds]
        for name, seeds in steps.items()
    }
    galleries = [
        {"strategy": name, **_gallery(workspace, seeds[0])}
        for name, seeds in steps.items()
        if len(seeds[0]) > 1
    ]
    baseline = next(iter(runs.values()))[0][0]
    return {
        "settings": settings,
        "baseline": baseline,
        "plots": _plots(runs, list(baseline["targets"])),
        "rows": _rows(runs),
        "galleries": galleries,
    }


def _each(key: str) -> Series:
    return lambda rounds: [metrics[key] for metrics in rounds]


def _percent(key: str) -> Series:
    return lambda rounds: [None if metrics[key] is None else 100 * metrics[key] for metrics in rounds]


def _total(key: str, target: str | None = None) -> Series:
    return lambda rounds: list(
        accumulate((metrics["targets"][target] if target else metrics)[key] for metrics in rounds)
    )


def _attainable(rounds: Sequence[Metrics]) -> list[float]:
    available = max(metrics["target_images_in_pool"] for metrics in rounds)
    return [min(picked, available) for picked in accumulate(metrics["images_picked"] for metrics in rounds)]


def _by_chance(rounds: Sequence[Metrics]) -> list[float]:
    first = rounds[min(1, len(rounds) - 1)]
    prevalence = first["target_images_in_pool"] / max(1, first["images_in_pool"])
    return [picked * prevalence for picked in accumulate(metrics["images_picked"] for metrics in rounds)]


def _plots(runs: Runs, targets: Sequence[str]) -> list[dict[str, str]]:
    def number(rounds: Sequence[Metrics]) -> Sequence[int]:
        return range(len(rounds))

    guides = {"most attainable": _attainable, "pool's prevalence": _by_chance}
    return [
        curves(runs, "Target AP", "round", number, _percent("target_ap")),
        curves(runs, "mAP", "round", number, _percent("map")),
        curves(runs, "Target objects picked so far", "round", number, _total("target_objects_picked")),
        curves(
            runs,
            "Target images picked so far",
            "images picked",
            _total("images_picked"),
            _total("target_images_picked"),
            guides,
        ),
        curves(
            runs,
            "Target AP by images labelled",
            "images labelled",
            _each("images_labeled"),
            _percent("target_ap"),
        ),
        curves(
            runs,
            "Target AP by boxes labelled",
            "boxes labelled",
            _each("boxes_labeled"),
            _percent("target_ap"),
        ),
        *(
            curves(runs, f"Picked so far: {target}", "round", number, _total("target_objects_picked", target))
            for target in targets
            if len(targets) > 1
        ),
    ]


def _rows(runs: Runs) -> list[dict[str, Any]]:
    keys = ("target_images_picked", "target_objects_picked", "boxes_picked", "target_ap", "map")
    rows = []
    for strategy, seeds in runs.items():
        for number in range(1, min(map(len, seeds))):
            values = {key: [seed[number][key] for seed in seeds] for key in keys}
            means = {key: None if None in each else float(np.mean(each)) for key, each in values.items()}
            rows.append({"strategy": strategy, "round": number, "seeds": len(seeds), **means})
    return rows


def _gallery(workspace: StudyLayout, steps: Sequence[Step]) -> dict[str, Any]:
    catalog, first, last = Catalog(workspace), workspace.run(steps[1]), workspace.run(steps[-1])
    targets = [Target.parse(target) for target in workspace.settings.targets]
    labeled, test = catalog.read(last / "labeled"), catalog.read(workspace.seed_data(steps[0].seed) / "test")
    hits = {image_id for target in targets for image_id in target.objects(labeled)["image_id"].to_pylist()}
    paths = {**labeled.paths, **test.paths}
    picks = [
        {"picture": picture(paths[pick["image_id"]], box_of(pick), side=280), "hit": pick["image_id"] in hits}
        for pick in read_table(first / "picks.parquet")[:_GALLERY].to_pylist()
    ]

    wanted = test.with_boxes(
        test.boxes.filter(np.isin(test.boxes["label"], [target.label for target in targets]))
    )
    before, after = (
        found_scores(wanted, read_table(folder / "detections.parquet"))
        for folder in (workspace.run(steps[0]), last)
    )
    slices = {target: set(target.slice_ids(test)) for target in targets}
    boxes = wanted.boxes.to_pylist()
    is_target = np.array(
        [any(box["label"] == t.label and box["image_id"] in slices[t] for t in targets) for box in boxes],
        bool,
    )
    gained = np.flatnonzero(is_target & (before < FOUND_SCORE) & (after >= FOUND_SCORE))
    fixed = [
        {
            "label": boxes[row]["label"],
            "views": [
                (
                    picture(paths[boxes[row]["image_id"]], box_of(boxes[row]), colour, side=130, zoom=True),
                    scores[row],
                )
                for colour, scores in ((MISS, before), (FOUND, after))
            ],
        }
        for row in gained[np.argsort(-after[gained])][:6]
    ]
    lost = int((is_target & (before >= FOUND_SCORE) & (after < FOUND_SCORE)).sum())
    return {
        "seed": steps[0].seed,
        "last": steps[-1].round,
        "picks": picks,
        "fixed": fixed,
        "gained": len(gained),
        "lost": lost,
    }
