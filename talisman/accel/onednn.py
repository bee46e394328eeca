"""Layers as oneDNN runs them best on a CPU: weights laid out once, with what follows them fused."""

import platform
from functools import cache
from typing import Any

import torch
from torch import nn

from talisman.accel.hardware import Hardware
from talisman.accel.probe import agrees


class PackedLinear(nn.Module):
    """A linear layer, and optionally the GELU after it: `gelu` is its approximation, "none" or "tanh"."""

    def __init__(self, linear: nn.Linear, gelu: str | None = None) -> None:
        super().__init__()
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 1024), linear.bias
        self._activation: Any = ("gelu", [], gelu) if gelu else ("none", [], "")

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, self._weight, self._bias, *self._activation)


class PackedConv(nn.Module):
    """A convolution, and optionally the ReLU after it."""

    def __init__(self, conv: nn.Conv2d, relu: bool = False) -> None:
        super().__init__()
        self._geometry = list(conv.padding), list(conv.stride), list(conv.dilation), conv.groups
        self.weight, self.bias = conv.weight, conv.bias  # some heads read these directly
        self._activation = "relu" if relu else "none"
        self._packed: torch.Tensor | None = None

    def forward(self, features: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        """With a `residual`, the result is added into it, and then comes a ReLU."""
        features, ops = features.to(self.weight.dtype, memory_format=torch.channels_last), torch.ops.mkldnn
        if self._packed is None:  # the best layout depends on the input
            self._packed = ops._reorder_convolution_weight(self.weight, *self._geometry, list(features.shape))
        layer = self._packed, self.bias, *self._geometry
        if residual is None:
            return ops._convolution_pointwise(features, *layer, self._activation, [], "")
        return ops._convolution_pointwise_.binary(residual, features, *layer, "add", None, "relu", [], None)


@cache
def can_pack(hardware: Hardware) -> bool:
    """Whether the layers above work here. If not, torch's own are kept."""
    if hardware.device != "cpu" or platform.machine() != "x86_64":
        return False
    with torch.random.fork_rng([]):  # training's random numbers must not depend on when this is asked
        linear, conv = nn.Linear(4, 4, dtype=hardware.dtype), nn.Conv2d(4, 4, 1, dtype=hardware.dtype)
        given = torch.randn(1, 4, 4, 4, dtype=hardware.dtype).to(memory_format=torch.channels_last)
    return agrees(
        lambda: PackedConv(conv)(PackedConv(conv, True)(PackedLinear(linear, "none")(given)), given.clone()),
        lambda: (conv(conv(nn.functional.gelu(linear(given))).relu()) + given).relu(),
    )
