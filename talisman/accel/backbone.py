"""A frozen timm model, made fast: images in, a grid of patch features and a scene vector out."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import to_2tuple
from torch import nn

from talisman.accel.hardware import Hardware
from talisman.accel.vit import can_streamline, streamline
from talisman.support.errors import TalismanError
from talisman.support.files import read_json
from talisman.support.memory import reuse_freed_memory

_FAMILIES = (
    "ViT (DINOv2, DINOv3, CLIP, SigLIP), DeiT, EVA, BEiT, Swin, MaxViT, ConvNeXt, ResNet and EfficientNet"
)


class Backbone:
    def __init__(self, config_file: Path, weights_file: Path, hardware: Hardware) -> None:
        reuse_freed_memory()
        self.hardware = hardware
        self.model = _load(config_file, weights_file).eval().requires_grad_(False)
        patch_size = getattr(getattr(self.model, "patch_embed", None), "patch_size", None)
        self.stride = to_2tuple(patch_size)[0] if patch_size and hasattr(self.model, "cls_token") else 32
        self._fixed_size: tuple[int, int] | None = None  # (height, width), for a model that takes no other
        self._forward = self.model.forward_features
        if can_streamline(self.model, hardware):
            self._forward = streamline(self.model, hardware)
        else:
            self._choose_input_size(config_file.parent)
            self.model.to(hardware.device, hardware.dtype)
        self._mean, self._std = (
            255 * torch.tensor(self.model.pretrained_cfg[name], device=hardware.device).view(3, 1, 1)
            for name in ("mean", "std")
        )

    @torch.inference_mode()
    def __call__(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """uint8 (n, 3, h, w) to patch features (n, rows, columns, d) and scene vectors (n, d)."""
        return self._features(((pixels - self._mean) / self._std).to(self.hardware.dtype))

    def _features(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """As `__call__`, from normalised images."""
        if self._fixed_size:  # boxes are fractions of the image, so squashing it moves none
            resized = nn.functional.interpolate(
                images.float(), self._fixed_size, mode="bilinear", antialias=True
            )
            images = resized.to(images.dtype)
        features = self._forward(images)
        if features.ndim == 3:
            prefix = getattr(
                self.model, "num_prefix_tokens", int(getattr(self.model, "cls_token", None) is not None)
            )
            # The tokens tile the image in squares, of a size that not every model states.
            side = (images.shape[2] * images.shape[3] / (features.shape[1] - prefix)) ** 0.5
            grid = round(images.shape[2] / side), round(images.shape[3] / side)
            patches = features[:, prefix:].unflatten(1, grid)
            return patches, features[:, 0] if prefix else features.mean(1)
        is_channels_last = getattr(self.model, "output_fmt", "") == "NHWC" or (
            features.shape[1] != self.model.num_features == features.shape[3]
        )
        patches = features if is_channels_last else features.permute(0, 2, 3, 1)
        return patches, patches.mean((1, 2))

    @torch.no_grad()
    def _choose_input_size(self, folder: Path) -> None:
        """Try images of any shape, then the size that the model was trained at, and else refuse it."""
        config = self.model.pretrained_cfg
        trained = config["input_size"][1], config["input_size"][2]
        beyond = max(trained) // self.stride + 2  # some take any shape, but only up to their own
        any_shapes = [(rows * self.stride, columns * self.stride) for rows, columns in ((3, 5), (beyond, 1))]
        problem = "it gives no grid of features"
        for fixed_size, shapes in ((None, any_shapes), (trained, [trained])):
            self._fixed_size = fixed_size
            try:
                grids = [self._features(torch.zeros(1, 3, *shape))[0] for shape in shapes]
            except Exception as error:  # each family fails in a way of its own
                problem = str(error) or type(error).__name__
                continue
            if grids[0].ndim == 4 and min(grids[0].shape[1:3]) > 1:
                return
        raise TalismanError(
            f"The model in {folder} cannot describe regions ({problem}). Set `embed.model` to one of: {_FAMILIES}."
        )


def _load(config_file: Path, weights_file: Path) -> Any:
    try:
        config = read_json(config_file)
        name, settings = config["architecture"], config.get("pretrained_cfg", {})
        create = partial(
            timm.create_model,
            name,
            pretrained=True,
            pretrained_cfg={**settings, "file": str(weights_file), "custom_load": False},
            **{**config.get("model_args", {}), "num_classes": 0},
        )
        if name.startswith(("vit", "deit", "eva", "flexivit", "aimv2")):
            with suppress(TypeError):  # not every relative of ViT has the option
                return create(dynamic_img_size=True)
        return create()
    except Exception as error:  # timm has an error of its own for every way a model can be wrong
        raise TalismanError(
            f"timm cannot load the model in {config_file.parent} ({error}). "
            f"Set `embed.model` to one of: {_FAMILIES}."
        ) from error
