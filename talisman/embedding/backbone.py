"""A frozen timm model, made fast: images in, a grid of patch features and a scene vector out."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import Attention, LayerScale, Mlp, resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from talisman.errors import TalismanError
from talisman.files import read_json
from talisman.hardware import Hardware, reuse_freed_memory


class Backbone:
    def __init__(self, config_file: Path, weights_file: Path, hardware: Hardware) -> None:
        reuse_freed_memory()
        self.hardware = hardware
        self.model = _load(config_file, weights_file).eval().requires_grad_(False)
        self._is_plain_vit = type(self.model) is VisionTransformer
        self.stride = self.model.patch_embed.patch_size[0] if hasattr(self.model, "cls_token") else 32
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
        grid = pixels.shape[2] // self.stride, pixels.shape[3] // self.stride
        if self._is_plain_vit:
            self._use_positions_for(grid)
        features = self.model.forward_features(((pixels - self._mean) / self._std).to(self.hardware.dtype))
        if features.ndim == 3:
            patches = features[:, self.model.num_prefix_tokens :].unflatten(1, grid)
            return patches, features[:, 0] if self.model.num_prefix_tokens else features.mean(1)
        patches = (
            features if getattr(self.model, "output_fmt", "") == "NHWC" else features.permute(0, 2, 3, 1)
        )
        return patches, patches.mean((1, 2))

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
        return timm.create_model(
            name,
            pretrained=True,
            pretrained_cfg={**settings, "file": str(weights_file), "custom_load": False},
            num_classes=0,
            **({"dynamic_img_size": True} if name.startswith(("vit", "deit", "eva")) else {}),
        )
    except Exception as error:  # timm has an error of its own for every way a model can be wrong
        raise TalismanError(
            f"timm cannot load the model in {config_file.parent} ({error}). Check `embed.model`."
        ) from error


def _streamline(model: Any, hardware: Hardware) -> None:
    del model.pos_embed  # a parameter could not be swapped for each image size
    for block in model.blocks:
        for name, linear in (("ls1", block.attn.proj), ("ls2", block.mlp.fc2)):
            if isinstance(scale := getattr(block, name), LayerScale):
                linear.weight *= scale.gamma[:, None]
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
