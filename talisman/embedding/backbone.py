"""A frozen timm model, made fast: images in, a grid of patch features and a scene vector out."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import Attention, LayerScale, resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer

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
                setattr(block, name, torch.nn.Identity())
        if hardware.dtype == torch.bfloat16 and type(block.attn) is Attention:
            block.attn.forward = partial(_attend, block.attn)


def _attend(layer: Any, tokens: torch.Tensor, **_: Any) -> torch.Tensor:
    """torch's fused CPU attention computes in fp32 unless there is AMX. Plain products use bf16."""
    images, length, _width = tokens.shape
    heads = layer.qkv(tokens).view(images, length, 3, layer.num_heads, -1).permute(2, 0, 3, 1, 4)
    queries, keys, values = heads.reshape(3, images * layer.num_heads, length, -1)
    weights = torch.bmm(layer.q_norm(queries) * layer.scale, layer.k_norm(keys).mT).softmax(-1)
    mixed = torch.bmm(weights, values).view(images, layer.num_heads, length, -1)
    return layer.proj(layer.norm(mixed.transpose(1, 2).flatten(2)))
