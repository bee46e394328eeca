"""MMDetection without a compiler: stand-ins for the compiled ops that `mmcv-lite` lacks."""

import importlib
import importlib.machinery
import importlib.util
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
import torchvision

from talisman.support.errors import TalismanError


def _nms(boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float, offset: int) -> torch.Tensor:
    return torchvision.ops.nms(
        boxes.float() + boxes.new_tensor([0, 0, offset, offset]), scores.float(), iou_threshold
    )


def _axis_taps(
    start: torch.Tensor, end: torch.Tensor, bins: int, sampling_ratio: int, cells: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Along one axis, the cells that each bin's bilinear samples touch and their weights: (rois, bins, taps)."""
    size = ((end - start) / bins)[:, None, None]
    count = size.ceil() if sampling_ratio <= 0 else torch.full_like(size, sampling_ratio)
    sample = torch.arange(max(1, int(count.max())))
    position = start[:, None, None] + size * (
        torch.arange(bins)[:, None] + (sample + 0.5) / count.clamp(min=1)
    )
    share = ((sample < count) & (position >= -1) & (position <= cells)) / count.clamp(min=1)
    position = position.clamp(0, cells - 1)
    touched = position[..., :1].long() + torch.arange(int(size.max().ceil()) + 2)
    weights = (1 - (position[..., None] - touched[:, :, None]).abs()).clamp(min=0)
    return touched, (weights * share[..., None]).sum(2)


def _roi_align(
    features: torch.Tensor,
    rois: torch.Tensor,
    output_size: tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> torch.Tensor:
    if pool_mode != "avg":
        _missing("roi_align with max pooling")()
    if features.is_cuda or not aligned or not len(rois):
        return torchvision.ops.roi_align(
            features.float(), rois.float(), output_size, spatial_scale, sampling_ratio, aligned
        ).to(features.dtype)
    # torchvision's CPU kernel uses one core and channels-first. As a weighted sum of cells, the
    # same result comes from a threaded kernel that reads channels-last as it lies.
    _, channels, height, width = features.shape
    x1, y1, x2, y2 = (rois[:, 1:].float() * spatial_scale - 0.5).T
    rows, row_weights = _axis_taps(y1, y2, output_size[0], sampling_ratio, height)
    columns, column_weights = _axis_taps(x1, x2, output_size[1], sampling_ratio, width)
    rows = (rows + rois[:, 0, None, None].long() * height) * width
    cells = (rows[:, :, None, :, None] + columns[:, None, :, None, :]).flatten(3).flatten(0, 2)
    weights = (row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]).reshape(cells.shape)
    bags, taps = weights.nonzero(as_tuple=True)
    pooled = F.embedding_bag(
        cells[bags, taps],
        features.permute(0, 2, 3, 1).reshape(-1, channels),
        torch.searchsorted(bags.contiguous(), torch.arange(len(cells))),
        mode="sum",
        per_sample_weights=weights[bags, taps].to(features.dtype),
    )
    return pooled.view(len(rois), *output_size, channels).permute(0, 3, 1, 2)


def _sigmoid_focal_loss(
    logits: torch.Tensor, labels: torch.Tensor, gamma: float, alpha: float, weight: None, reduction: str
) -> torch.Tensor:
    """As MMDetection calls it: with no class weights, and the last label meaning background."""
    targets = F.one_hot(labels, logits.shape[1] + 1)[:, :-1].float()
    return torchvision.ops.sigmoid_focal_loss(logits.float(), targets, alpha, gamma, reduction)


def _missing(op: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise TalismanError(
            f"This model needs mmcv's compiled op {op!r}, which mmcv-lite lacks. Install a compiled "
            "mmcv 2.1.0 in its place, or use a config without that op."
        )

    return refuse


class _Extension(types.ModuleType):
    nms = staticmethod(_nms)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return _missing(name)


def provide_missing_ops() -> None:
    """Call before MMDetection is imported. A compiled mmcv is left as it is."""
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise TalismanError(
            f"OpenCV does not load ({error}). On a server without libGL, run: pip uninstall -y "
            "opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
        ) from error
    if importlib.util.find_spec("mmcv._ext"):
        return
    extension = _Extension("mmcv._ext")
    extension.__spec__ = importlib.machinery.ModuleSpec("mmcv._ext", None)
    sys.modules["mmcv._ext"] = extension
    vars(importlib.import_module("mmcv.ops.roi_align"))["roi_align"] = _roi_align
    vars(sys.modules["mmcv.ops"])["sigmoid_focal_loss"] = _sigmoid_focal_loss


@contextmanager
def quietly() -> Iterator[None]:
    """MMDetection 3.3 predates this torch and setuptools, and says so at length. Users cannot act on it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(mmdet|mmcv|mmengine|torch|pkg_resources)(\.|$)")
        warnings.filterwarnings("ignore", message="pkg_resources is deprecated")
        yield
