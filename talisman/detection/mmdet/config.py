"""Reading an MMDetection config, and fitting it to Talisman's images and classes."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS
from mmdet.utils import register_all_modules
from mmengine import Config
from mmengine.config import config as config_module
from mmengine.config.utils import _get_external_cfg_path
from mmengine.logging import MMLogger

from talisman.detection.mmdet.checkpoints import read_checkpoint, recorded_classes
from talisman.detection.mmdet.loading import LoadUprightImage
from talisman.detection.mmdet.ops import quietly
from talisman.support.errors import TalismanError


def type_name(section: dict[str, Any]) -> str:
    """A section's `type`, without a scope such as `mmdet.`."""
    return str(section.get("type")).rpartition(".")[2]


def sections(tree: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config, however deep."""
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from sections(branch)


def innermost(dataset: dict[str, Any]) -> dict[str, Any]:
    """The dataset inside any wrappers, such as RepeatDataset."""
    inner = dataset.get("dataset") or next(iter(dataset.get("datasets", [])), None)
    return innermost(inner) if inner else dataset


def _find_stock_config(package: str, name: str) -> str:
    """For an `mmdet::` base. MMEngine would first read a hundred lists of models, each time."""
    file = Path(package, ".mim/configs", name)
    return str(file) if file.is_file() else _get_external_cfg_path(package, name)


config_module._get_external_cfg_path = _find_stock_config


@quietly()
def read_config(path: Path) -> Config:
    """The config, reading images through Talisman, and without any mask branch: labels are boxes."""
    register_all_modules()
    MMLogger.get_current_instance().setLevel(logging.ERROR)
    try:
        config = Config.fromfile(path, lazy_import=False)
        parts = [
            config.model,
            config.test_dataloader,
            config.get("train_dataloader"),
            config.get("custom_hooks"),
        ]
    except Exception as error:  # a config is a program, and can fail in any way
        raise TalismanError(
            f"Cannot read {path} as an MMDetection 3 config with a `model` and a `test_dataloader`: {error}"
        ) from error
    for section in sections(parts):
        for key in ("mask_head", "mask_roi_extractor", "with_mask", "with_seg", "poly2mask"):
            section.pop(key, None)
        if type_name(section).endswith("LoadImageFromFile"):
            section["type"] = LoadUprightImage.__name__
    return config


def set_classes(config: Config, classes: Sequence[str]) -> None:
    """Size every head for these classes. A backbone's or a proposal network's count means something else."""
    heads = [part for name, part in config.model.items() if name not in ("backbone", "rpn_head")]
    if "num_classes" in config.model:
        config.model.num_classes = len(classes)
    for section in sections(heads):
        if "num_classes" in section:
            section["num_classes"] = len(classes)


def detector_classes(config_path: Path, checkpoint_path: Path) -> list[str]:
    """The class names that the checkpoint records, or else those of the config's own test set."""
    if recorded := recorded_classes(read_checkpoint(checkpoint_path)):
        return recorded
    dataset = innermost(read_config(config_path).test_dataloader.dataset)
    built_in = getattr(DATASETS.get(dataset["type"]), "METAINFO", {})
    names = dataset.get("metainfo", {}).get("classes") or built_in.get("classes")
    if not names:
        raise TalismanError(
            f"Neither {checkpoint_path} nor {config_path} names the classes. Add "
            "`metainfo=dict(classes=(...))` to the dataset of the config's `test_dataloader`."
        )
    return [names] if isinstance(names, str) else list(names)


def forget_pretrained(config: Config) -> None:
    """A checkpoint holds every weight, so nothing need be downloaded to start from."""
    for section in sections(config.model):
        if any(type_name(step) == "Pretrained" for step in sections(section.get("init_cfg"))):
            section["init_cfg"] = None
        if isinstance(section.get("pretrained"), str):
            section["pretrained"] = None
