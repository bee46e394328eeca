"""The config that is saved with a trained model: self-contained, and right for its classes."""

from collections.abc import Sequence
from pathlib import Path
from pprint import pformat

from talisman.detection.mmdet.config import forget_pretrained, innermost, read_config, sections, set_classes
from talisman.support.files import write_text


def write_stock_config(trained_with: Path, classes: Sequence[str], path: Path) -> None:
    """With the user's own config, MMDetection would leave a classifier of another size at random."""
    config = read_config(trained_with)
    set_classes(config, classes)
    forget_pretrained(config)
    values = {"default_scope": "mmdet", **config.to_dict(), "load_from": None}
    for section in sections(values):
        if section.get("type") == "LoadUprightImage":
            section["type"] = "LoadImageFromFile"
    for split in ("train", "val", "test"):
        if loader := values.get(f"{split}_dataloader"):
            # A palette that is too short for the classes is an error in the visualiser.
            innermost(loader["dataset"])["metainfo"] = {"classes": tuple(classes), "palette": None}
    # MMEngine's own dump does not escape names. It also expands {{...}} anywhere in a config's text.
    source = "".join(f"{name} = {pformat(value, sort_dicts=False)}\n" for name, value in values.items())
    for name in (each for each in classes if "{{" in each):
        source = source.replace(repr(name), repr(name).replace("{", "\\x7b"))
    write_text(path, source)
