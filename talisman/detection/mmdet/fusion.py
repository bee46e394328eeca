"""Putting packed convolutions into MMDetection's blocks, with their ReLUs and residuals fused."""

from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck
from torch import nn

from talisman.accel.onednn import PackedConv


class _FusedBlock(nn.Module):
    """A ResNet block whose batch norms are already folded."""

    def __init__(self, block: Any, convs: list[nn.Conv2d]) -> None:
        super().__init__()
        self.body = nn.Sequential(*(PackedConv(conv, relu=True) for conv in convs[:-1]))
        self.last, self.downsample = PackedConv(convs[-1], relu=True), block.downsample or nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # Writing into the input is safe: a stage's output, which the neck reads too, always gets downsampled.
        return self.last(self.body(features), self.downsample(features))


def _is_plain(conv: Any) -> bool:
    return type(conv) is nn.Conv2d and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)


def fuse_convolutions(module: nn.Module) -> None:
    children: list[tuple[str, Any]] = list(module.named_children())
    for name, child in children:
        parts = dict(child.named_children())
        convs: list[Any] = [parts[each] for each in ("conv1", "conv2", "conv3") if each in parts]
        others = {type(part) for each, part in parts.items() if part not in convs and each != "downsample"}
        if (
            type(child) in (BasicBlock, Bottleneck)
            and all(map(_is_plain, convs))
            and others <= {nn.Identity, nn.ReLU}
        ):
            child = _FusedBlock(child, convs)
        elif (
            type(child) is ConvModule
            and child.order[0] == "conv"
            and _is_plain(child.conv)
            and not child.with_norm
            and type(parts.get("activate")) is nn.ReLU
        ):
            child.conv, child.activate = PackedConv(child.conv, relu=True), nn.Identity()
        elif _is_plain(child):
            child = PackedConv(child)
        setattr(module, name, child)
        fuse_convolutions(child)
