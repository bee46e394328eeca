"""A new study's settings, from a preset and a look at the dataset."""

from typing import Any

from talisman.data.tables import Dataset
from talisman.search.config import words_by_default
from talisman.support.errors import unknown
from talisman.workspace.setup import REPEAT_NEW, default_config, has_wide_scenes

PRESETS = ("cpu", "paper")


def preset_settings(preset: str, dataset: Dataset, target_count: int) -> dict[str, Any]:
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    wide = has_wide_scenes(dataset)
    if preset == "cpu":
        return {
            "strategies": ["gcmi", "flmi", "random"],
            "rounds": 2,
            "detector": {"config": default_config(dataset)},
            "retrain": {"repeat_new": REPEAT_NEW},
            "split": {"query_objects": 10 if target_count == 1 else 5},
            "embed": {},
            "select": {"words": words_by_default()},
        }
    return {
        "strategies": ["flmi", "gcmi", "random"],
        "rounds": 7,
        "detector": {"config": "faster_rcnn_r50_bdd100k" if wide else "faster_rcnn_r50_voc"},
        "split": {"common_objects": 100, "min_images": 0, "query_objects": 10 if wide else 5},
        "retrain": {"start": "scratch"},
        "embed": {"embedder": "detector", "regions_kept": 100 if wide else 300},
        "select": {"budget": 200},
        "evaluate": {"interpolation": "area" if wide else "11-point"},
    }
