"""The weights that training starts from: an earlier model's, or those that a config's `load_from` names."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch
from mmdet.registry import MODELS
from mmengine import Config

from talisman.detection.mmdet.checkpoints import load_weights, read_checkpoint, recorded_classes, weights_of
from talisman.detection.mmdet.config import detector_classes, forget_pretrained, set_classes
from talisman.detection.mmdet.growth import carry_classes_over
from talisman.support.errors import TalismanError
from talisman.support.files import is_url


def load_from_file(config: Config) -> Path | None:
    """The file that `load_from` names. An address is downloaded once, to where MMDetection would keep it."""
    named = config.get("load_from")
    if not named:
        return None
    if not is_url(named):
        # MMDetection looks in the folder it is run from, which is usually above the config.
        written = Path(named).expanduser()
        places = [folder / written for folder in (Path.cwd(), *Path(config.filename).absolute().parents)]
        if found := next(filter(Path.is_file, places), None):
            return found
        raise TalismanError(
            f"There is no {named}, which {config.filename} names as `load_from`. Give its full path, or None."
        )
    path = Path(torch.hub.get_dir()) / "checkpoints" / Path(urlsplit(named).path).name
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(named, str(path))
        except (OSError, ValueError) as error:
            raise TalismanError(
                f"Cannot download {named}, which {config.filename} names as `load_from` ({error}). "
                "Fetch it yourself, and give its path there."
            ) from error
    return path


class StartingWeights:
    """An `earlier` model must fit the config. Of `load_from`, as in MMDetection, whatever fits is taken.

    Either way a class keeps its weights by name. The config no longer downloads what the checkpoint holds.
    """

    def __init__(self, config: Config, classes: Sequence[str], earlier: Path | None) -> None:
        self._classes, self._must_fit = list(classes), bool(earlier)
        self._path = earlier or load_from_file(config)
        if not self._path:
            return
        checkpoint = read_checkpoint(self._path)
        self._weights = weights_of(checkpoint)
        self._known = recorded_classes(checkpoint)
        if earlier and not self._known:
            self._known = detector_classes(Path(config.filename), earlier)
        if any(name.startswith("backbone.") for name in self._weights) or earlier:
            forget_pretrained(config)
        self._config = deepcopy(config)  # building a model may change its config

    def load_into(self, model: torch.nn.Module) -> None:
        """Call it once the model has its own initial weights, which new classes keep."""
        if not self._path:
            return
        weights = self._weights
        if self._known and self._known != self._classes:
            carry_classes_over(weights, self._known, self._classes, model, self._with_one_class_more())
        if self._must_fit:
            load_weights(model, {"state_dict": weights}, self._path)
            return
        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        fitting = {name: tensor for name, tensor in weights.items() if tensor.shape == shapes.get(name)}
        backbone = [name for name, _ in model.named_parameters() if name.startswith("backbone.")]
        is_replaced = any(name.startswith("backbone.") for name in weights)
        if not fitting or (is_replaced and 2 * len(fitting.keys() & backbone) < len(backbone)):
            raise TalismanError(
                f"{self._path}, which {self._config.filename} names as `load_from`, is of another model: "
                f"{len(fitting)} of {len(shapes)} weights fit. Name a checkpoint of this one, or None."
            )
        model.load_state_dict(fitting, strict=False)

    def _with_one_class_more(self) -> Any:
        set_classes(self._config, [*self._classes, "one more"])
        with torch.random.fork_rng(devices=[]):
            return MODELS.build(self._config.model)
