"""timm's plain vision transformer, rebuilt from the inside to run faster."""

from copy import deepcopy
from functools import cache, partial
from typing import Any

import torch
from timm import layers
from timm.models import vision_transformer
from torch import nn

from talisman.accel.hardware import Hardware
from talisman.accel.onednn import PackedLinear, can_pack
from talisman.accel.probe import agrees


def can_streamline(model: Any, hardware: Hardware) -> bool:
    """Whether it has just the parts that `streamline` replaces, in a timm on which that works."""
    return (
        type(model) is vision_transformer.VisionTransformer
        and _works(hardware)
        and model.dynamic_img_size
        and model.pos_embed is not None
        and type(model.patch_embed) is layers.PatchEmbed
        and all(
            type(block) is vision_transformer.Block and hasattr(block.mlp, "fc2") for block in model.blocks
        )
    )


@cache
def _works(hardware: Hardware) -> bool:
    with torch.random.fork_rng([]):
        sizes = {"img_size": 8, "patch_size": 4, "embed_dim": 16, "depth": 1, "num_heads": 2}
        plain = vision_transformer.VisionTransformer(**sizes, init_values=2, dynamic_img_size=True).eval()
        images = torch.randn(1, 3, 8, 12)
    return agrees(
        lambda: streamline(deepcopy(plain), hardware)(images.to(hardware.device, hardware.dtype)).cpu(),
        lambda: plain.forward_features(images),
    )


@torch.no_grad()
def streamline(model: Any, hardware: Hardware) -> Any:
    """Rebuild the model in place on that hardware, and return its `forward_features`."""
    trained, trained_grid = model.pos_embed.data.clone(), list(model.patch_embed.grid_size)
    del model.pos_embed  # a parameter could not be swapped for each image size
    _rebuild(model, model.blocks, hardware)

    @cache
    def positions(*grid: int) -> torch.Tensor:
        """timm would resample them on every call."""
        prefix = 0 if model.no_embed_class else model.num_prefix_tokens
        resampled = layers.resample_abs_pos_embed(trained, list(grid), trained_grid, prefix)
        return resampled.to(hardware.device, hardware.dtype)

    def forward_features(images: torch.Tensor) -> torch.Tensor:
        grid = tuple(side // model.patch_embed.patch_size[0] for side in images.shape[2:])
        model.pos_embed, model.patch_embed.grid_size = positions(*grid), grid
        return model.forward_features(images)

    return forward_features


def streamline_blocks(blocks: nn.Sequential, hardware: Hardware) -> nn.Sequential:
    """timm's transformer blocks on that hardware, rebuilt in place if that works here."""
    if _works(hardware):
        _rebuild(blocks, blocks, hardware)
    return blocks.to(hardware.device, hardware.dtype)


@torch.no_grad()
def _rebuild(model: nn.Module, blocks: Any, hardware: Hardware) -> None:
    for block in blocks:
        _fold_layer_scales(block)
        if hardware.dtype == torch.bfloat16 and type(block.attn) is layers.Attention:
            block.attn.forward = partial(_attend, block.attn)
    model.to(hardware.device, hardware.dtype)
    for block in blocks if can_pack(hardware) else ():
        _pack_linear_layers(block)


def _fold_layer_scales(block: Any) -> None:
    for name, linear in (("ls1", block.attn.proj), ("ls2", block.mlp.fc2)):
        if isinstance(scale := getattr(block, name), layers.LayerScale):
            linear.weight *= scale.gamma[:, None]
            if linear.bias is not None:
                linear.bias *= scale.gamma
            setattr(block, name, nn.Identity())


def _pack_linear_layers(block: Any) -> None:
    mlp = block.mlp
    if type(mlp) is layers.Mlp and type(mlp.act) is nn.GELU:
        mlp.fc1, mlp.act = PackedLinear(mlp.fc1, gelu=mlp.act.approximate), nn.Identity()
    for parent in (block.attn, mlp):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear and type(parent) in (layers.Attention, layers.Mlp):
                setattr(parent, name, PackedLinear(child))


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
