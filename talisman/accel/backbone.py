"""A frozen timm model, made fast: images in, a grid of patch features and a scene vector out."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import Attention, LayerScale, Mlp, PatchEmbed, resample_abs_pos_embed, to_2tuple
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from talisman.accel.hardware import Hardware, reuse_freed_memory
from talisman.support.errors import TalismanError
from talisman.support.files import read_json

_FAMILIES = (
    "ViT (DINOv2, DINOv3, CLIP, SigLIP), DeiT, EVA, BEiT, Swin, MaxViT, ConvNeXt, ResNet and EfficientNet"
)


class Backbone:
    def __init__(self, config_file: Path, weights_file: Path, hardware: Hardware) -> None:
        reuse_freed_memory()
        self.hardware = hardware
        self.model = _load(config_file, weights_file).eval().requires_grad_(False)
        self._is_plain_vit = _is_plain_vit(self.model)
        patch_size = getattr(getattr(self.model, "patch_embed", None), "patch_size", None)
        self.stride = to_2tuple(patch_size)[0] if patch_size and hasattr(self.model, "cls_token") else 32
        self._fixed_size: tuple[int, int] | None = None  # (height, width), for a model that takes no other
        if not self._is_plain_vit:
            self._choose_input_size(config_file.parent)
        if self._is_plain_vit:
            self._trained_positions = self.model.pos_embed.data.clone(), self.model.patch_embed.grid_size
            self._positions: dict[tuple[int, int], torch.Tensor] = {}
            _streamline(self.model, hardware)
        self.model.to(hardware.device, hardware.dtype)
        if self._is_plain_vit and hardware.has_onednn:
            for block in self.model.blocks:
                _pack_linear_layers(block)
        self._mean, self._std = (
            255 * torch.tensor(self.model.pretrained_cfg[name], device=hardware.device).view(3, 1, 1)
            for name in ("mean", "std")
        )

    @torch.inference_mode()
    def __call__(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """uint8 (n, 3, h, w) to patch features (n, rows, columns, d) and scene vectors (n, d)."""
        if self._is_plain_vit:
            self._use_positions_for((pixels.shape[2] // self.stride, pixels.shape[3] // self.stride))
        return self._features(((pixels - self._mean) / self._std).to(self.hardware.dtype))

    def _features(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """As `__call__`, from normalised images."""
        if self._fixed_size:  # boxes are fractions of the image, so squashing it moves none
            resized = nn.functional.interpolate(
                images.float(), self._fixed_size, mode="bilinear", antialias=True
            )
            images = resized.to(images.dtype)
        features = self.model.forward_features(images)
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

    def _use_positions_for(self, grid: tuple[int, int]) -> None:
        """timm would resample the position embeddings on every call."""
        if grid not in self._positions:
            trained, trained_grid = self._trained_positions
            prefix = 0 if self.model.no_embed_class else self.model.num_prefix_tokens
            resampled = resample_abs_pos_embed(trained, list(grid), list(trained_grid), prefix)
            self._positions[grid] = resampled.to(self.hardware.device, self.hardware.dtype)
        self.model.pos_embed, self.model.patch_embed.grid_size = self._positions[grid], grid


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


def _is_plain_vit(model: Any) -> bool:
    """Whether it has just the parts that the faster code replaces."""
    return (
        type(model) is VisionTransformer
        and model.dynamic_img_size
        and model.pos_embed is not None
        and type(model.patch_embed) is PatchEmbed
        and all(type(block) is Block and hasattr(block.mlp, "fc2") for block in model.blocks)
    )


def _streamline(model: Any, hardware: Hardware) -> None:
    del model.pos_embed  # a parameter could not be swapped for each image size
    for block in model.blocks:
        for name, linear in (("ls1", block.attn.proj), ("ls2", block.mlp.fc2)):
            if isinstance(scale := getattr(block, name), LayerScale):
                linear.weight *= scale.gamma[:, None]
                if linear.bias is not None:
                    linear.bias *= scale.gamma
                setattr(block, name, nn.Identity())
        if hardware.dtype == torch.bfloat16 and type(block.attn) is Attention:
            block.attn.forward = partial(_attend, block.attn)


class _PackedLinear(nn.Module):
    """Its weights are laid out for oneDNN once, rather than on every call."""

    def __init__(self, linear: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 1024), linear.bias
        self._activation: Any = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, self._weight, self._bias, *self._activation)


def _pack_linear_layers(block: Any) -> None:
    mlp = block.mlp
    if type(mlp) is Mlp and type(mlp.act) is nn.GELU and mlp.act.approximate == "none":
        mlp.fc1, mlp.act = _PackedLinear(mlp.fc1, gelu=True), nn.Identity()
    for parent in (block.attn, mlp):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear and type(parent) in (Attention, Mlp):
                setattr(parent, name, _PackedLinear(child))


def _attend(layer: Any, tokens: torch.Tensor, **_: Any) -> torch.Tensor:
    """torch's fused CPU attention computes in fp32 unless there is AMX. Plain products use bf16."""
    images, length, _width = tokens.shape
    heads = layer.qkv(tokens).view(images, length, 3, layer.num_heads, -1).permute(2, 0, 3, 1, 4)
    # Rows that fill whole cache lines are a sixth faster.
    padded = heads.new_empty(*heads.shape[:3], length + -length % 32, heads.shape[4])
    padded[..., :length, :], padded[..., length:, :] = heads, 0
    queries, keys, values = padded.flatten(1, 2)
    weights = torch.bmm(layer.q_norm(queries).mul_(layer.scale), layer.k_norm(keys).mT)
    weights[..., length:] = -torch.inf
    mixed = torch.bmm(torch.softmax(weights, -1, out=weights), values)[:, :length]
    return layer.proj(layer.norm(mixed.unflatten(0, (images, -1)).transpose(1, 2).flatten(2)))
