"""Reading and writing checkpoints. Reading one never runs code from it."""

import io
import pickle
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from mmengine.runner.checkpoint import CheckpointLoader

from talisman.support.errors import TalismanError
from talisman.support.files import replacing
from talisman.support.hub import hub_file


class _Discarded:
    """Takes the place of the training logs in mmengine's checkpoints, which only `getattr` could rebuild."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


_ARRAY, _SCALAR = np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]
_HARMLESS: list[Any] = [
    (_Discarded, "mmengine.logging.history_buffer.HistoryBuffer"),
    (_Discarded, "builtins.getattr"),
    *[(_ARRAY, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")],
    *[(_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")],
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"},
]


def read_checkpoint(path: str | Path, map_location: Any = "cpu") -> dict[str, Any]:
    if not Path(path).is_file():
        raise TalismanError(f"There is no checkpoint at {path}. Check `detector.checkpoint` or --checkpoint.")
    try:
        if zipfile.is_zipfile(path):  # torch does not check the sums that it writes
            with zipfile.ZipFile(path) as archive:
                if member := archive.testzip():
                    raise zipfile.BadZipFile(member)
        with torch.serialization.safe_globals(_HARMLESS):
            content = torch.load(path, map_location=map_location, weights_only=True)
    except (
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        RuntimeError,
        EOFError,
        OSError,
        KeyError,
        ValueError,
    ) as error:
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise TalismanError(
                f"{path} would run code ({code[1]}) if loaded. If you trust it, save its `state_dict` "
                "and `meta` alone to a new file, and use that."
            ) from error
        raise TalismanError(
            f"{path} is damaged, or is not a checkpoint. Copy it again; if Talisman trained it, "
            "delete it and run again."
        ) from error
    return content if "state_dict" in content else {"state_dict": content}


def weights_of(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Under their names in the model itself, even if it was saved inside a distributed wrapper."""
    return {name.removeprefix("module."): tensor for name, tensor in checkpoint["state_dict"].items()}


def recorded_classes(checkpoint: dict[str, Any]) -> list[str]:
    """The class names that the checkpoint records, if any."""
    meta = checkpoint.get("meta", {})
    names = {key.lower(): value for key, value in meta.get("dataset_meta", meta).items()}.get("classes")
    return [names] if isinstance(names, str) else list(names or [])


def write_checkpoint(path: Path, model: torch.nn.Module, classes: Sequence[str]) -> None:
    """Weights and class names only, so that equal training gives equal bytes."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    content = io.BytesIO()
    torch.save({"meta": {"dataset_meta": {"classes": tuple(classes)}}, "state_dict": weights}, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def load_weights(model: torch.nn.Module, checkpoint: dict[str, Any], path: Path) -> None:
    """Fill every parameter. MMDetection would leave those that do not fit at random, and carry on."""
    try:
        missing = model.load_state_dict(weights_of(checkpoint), strict=False).missing_keys
    except RuntimeError as error:
        missing = re.findall(r"size mismatch for (\S+):", str(error)) or [str(error)]
    if missing:
        raise TalismanError(
            f"{path} does not fit the config: {len(missing)} weights are absent or of another shape, such "
            f"as {missing[0]}. Use the config it was trained with."
        )


def _torchvision_weights(name: str, map_location: Any = None) -> dict[str, torch.Tensor]:
    """timm publishes torchvision's ImageNet weights on the hub, under the same keys."""
    repository = f"timm/{name.removeprefix('torchvision://')}.tv_in1k"
    return safetensors.torch.load_file(hub_file(repository, "model.safetensors"))


CheckpointLoader.register_scheme("", read_checkpoint, force=True)
CheckpointLoader.register_scheme("torchvision://", _torchvision_weights, force=True)
