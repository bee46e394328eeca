"""A new study's settings, from a preset and a look at the dataset."""

from typing import Any

import numpy as np

from talisman.data.tables import Dataset
from talisman.search.config import words_by_default
from talisman.support.errors import unknown

PRESETS = ("cpu", "paper")


def has_wide_scenes(dataset: Dataset) -> bool:
    """Street scenes such as BDD100K's, with small objects, as opposed to photographs such as VOC's."""
    return bool(np.median(np.maximum(dataset.images["width"], dataset.images["height"])) > 512)


def preset_settings(preset: str, dataset: Dataset, target_count: int) -> dict[str, Any]:
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    wide = has_wide_scenes(dataset)
    if preset == "cpu":
        return {
            "strategies": ["gcmi", "flmi", "random"],
            "rounds": 2,
            "detector": {"config": "faster_rcnn_r18_640" if wide else "faster_rcnn_r18_320"},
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
