"""Making a stock MMDetection model fast, while its box arithmetic stays in fp32."""

from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from mmdet.models.backbones import ResNet
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmdet.models.roi_heads.roi_extractors import BaseRoIExtractor
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from talisman.accel.hardware import Hardware
from talisman.accel.onednn import can_pack
from talisman.detection.mmdet.fusion import fuse_convolutions
from talisman.support.memory import reuse_freed_memory


def _in_fp32(output: Any) -> Any:
    if isinstance(output, list | tuple):
        return type(output)(map(_in_fp32, output))
    return output.float() if isinstance(output, torch.Tensor) else output


def _autocast(module: nn.Module, hardware: Hardware, float_output: bool) -> None:
    forward: Callable[..., Any] = module.forward

    def in_half(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(hardware.device, hardware.dtype):
            output = forward(*args, **kwargs)
        return _in_fp32(output) if float_output else output

    module.forward = in_half


def _heavy_parts(model: Any) -> tuple[list[nn.Module], list[nn.Module]]:
    """(Feature extractors, heads). Heads are left out where anything else, a transformer say, reads features."""
    extractors = [model.backbone, *([model.neck] if model.with_neck else [])]
    heads = [module for module in model.modules() if isinstance(module, BaseDenseHead | BBoxHead)]
    known = {"data_preprocessor", "backbone", "neck", "rpn_head", "roi_head", "bbox_head"}
    plain = known.issuperset(dict(model.named_children())) and not getattr(model, "with_shared_head", False)
    return extractors, heads if plain else []


def use_fast_layers(model: Any, hardware: Hardware) -> None:
    """Channels-last, and half precision in the convolutions and matrix products. Safe for training."""
    reuse_freed_memory()
    model.to(memory_format=torch.channels_last)
    if hardware.is_half:
        extractors, heads = _heavy_parts(model)
        for extractor in extractors:
            _autocast(extractor, hardware, float_output=not heads)
        for head in heads:
            _autocast(head, hardware, float_output=True)
        # An extractor casts its boxes to the features' type, and in bf16 a corner past 512 px moves in steps of 4.
        for pooler in (module for module in model.modules() if isinstance(module, BaseRoIExtractor)):
            pooler.register_forward_pre_hook(
                lambda _, given: ([each.float() for each in given[0]], *given[1:])
            )


def _fold_batch_norms(model: nn.Module) -> None:
    """Fold each batch norm into the convolution that feeds it.

    A convolution shared between pyramid levels, as in RTMDet's head, gets a copy for each of its norms.
    """
    for parent in list(model.modules()):
        children = list(parent.named_children())
        if list(getattr(parent, "order", ["conv", "norm"]))[:2] != ["conv", "norm"]:
            continue
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


def _pack(part: nn.Module, hardware: Hardware) -> None:
    for layer in part.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.to(hardware.dtype)  # or autocast would convert the weights on every call
    if can_pack(hardware):
        fuse_convolutions(part)


def optimize_for_inference(model: Any, hardware: Hardware) -> None:
    model.eval().requires_grad_(False)
    _fold_batch_norms(model)
    use_fast_layers(model, hardware)
    extractors, heads = _heavy_parts(model)
    for part in (*extractors, *heads):
        _pack(part, hardware)


def speed_up_frozen_stages(model: Any, hardware: Hardware) -> None:
    """What a ResNet does not train runs as in inference, on a copy. Call once the weights are loaded."""
    backbone = model.backbone
    if (
        not can_pack(hardware)
        or type(backbone) is not ResNet
        or backbone.deep_stem
        or backbone.frozen_stages < 0
    ):
        return
    stages = [getattr(backbone, name) for name in backbone.res_layers[: backbone.frozen_stages]]
    frozen = nn.Sequential(backbone.conv1, backbone.norm1, backbone.maxpool, *stages)
    fast = deepcopy(frozen).eval()
    _fold_batch_norms(fast)
    _pack(fast, hardware)
    for original, copy in zip(frozen, fast, strict=True):
        original.forward = copy.forward


def step_in_place(optimizer: torch.optim.Optimizer) -> None:
    """A fused CPU optimiser copies whatever is channels-last. It is elementwise, so it is shown a flat view."""
    weights = [each for group in optimizer.param_groups for each in group["params"] if each.ndim == 4]

    def view_as(*order: int) -> None:
        for tensor in (each for weight in weights for each in (weight, weight.grad) if each is not None):
            tensor.data = tensor.data.permute(order)

    optimizer.register_step_pre_hook(lambda *_: view_as(0, 2, 3, 1))
    optimizer.register_step_post_hook(lambda *_: view_as(0, 3, 1, 2))
