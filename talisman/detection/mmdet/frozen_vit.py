"""A frozen vision transformer as an MMDetection backbone. A config's `custom_imports` names this module."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import nn

from talisman.accel.hardware import Hardware
from talisman.detection.mmdet.feature_cache import FeatureCache
from talisman.support.errors import TalismanError
from talisman.support.files import digest, digest_file, digest_values
from talisman.support.hub import hub_file

STRIDE = 16  # pixels of the detector's input that one patch stands for
PADDING = -1
_RECIPE = 1  # raise this when a change makes cached features differ from fresh ones


@MODELS.register_module()
class FrozenViT(BaseModule):
    """The patch features of a timm `model` on the hub, whose weights training leaves alone.

    It takes RGB pixels from 0 to 255, padded with -1, and reads each image without its padding. So an
    image's features do not depend on its batch, and can be cached. The transformer is not a submodule:
    a checkpoint holds a digest of its weights in their place.
    """

    def __init__(self, model: str, init_cfg: Any = None) -> None:
        super().__init__(init_cfg)
        self.cache: FeatureCache | None = None
        self._repository = model
        self._files = [hub_file(model, name) for name in ("config.json", "model.safetensors")]
        self._digest = digest_file(self._files[1])
        self._transformers: dict[Hardware, Any] = {}
        self.register_buffer("weights_digest", torch.tensor(list(bytes.fromhex(self._digest))))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """(n, 3, h, w) to itself and the patch features, (n, d, h / 16, w / 16), 0 over padding."""
        device = images.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
        with torch.autocast(device, enabled=False), torch.no_grad():
            unpadded, hardware = [_without_padding(image) for image in images], Hardware(device, dtype)
            if device == "cpu":  # one at a time, since rounding depends on the size of a batch
                grids = [self._recall_or_compute(image, hardware) for image in unpadded]
            else:  # faster than a disk
                grids = self._compute_by_shape(unpadded, hardware)
            patches = images.new_zeros(len(images), *_grid_of(images), grids[0].shape[2], dtype=dtype)
            for place, grid in zip(patches, grids, strict=True):
                place[: grid.shape[0], : grid.shape[1]] = grid
        return images, patches.permute(0, 3, 1, 2)

    def _recall_or_compute(self, image: torch.Tensor, hardware: Hardware) -> torch.Tensor:
        if self.cache is None:
            return self._compute(image[None], hardware)[0]
        content = digest(image.permute(1, 2, 0).contiguous().numpy().tobytes())
        key = digest_values(_RECIPE, self._digest, hardware.dtype, image.shape, content)
        if (recalled := self.cache.get(key, hardware.dtype)) is not None:
            return recalled.view(*_grid_of(image), -1)
        grid = self._compute(image[None], hardware)[0]
        self.cache.put(key, grid)
        return grid

    def _compute_by_shape(self, images: list[torch.Tensor], hardware: Hardware) -> list[torch.Tensor]:
        by_shape = defaultdict(list)
        for index, image in enumerate(images):
            by_shape[image.shape].append(index)
        grids: dict[int, torch.Tensor] = {}
        for indices in by_shape.values():
            computed = self._compute(torch.stack([images[index] for index in indices]), hardware)
            grids.update(zip(indices, computed, strict=True))
        return [grids[index] for index in range(len(images))]

    def _compute(self, images: torch.Tensor, hardware: Hardware) -> torch.Tensor:
        """uint8 (n, 3, h, w) to (n, rows, columns, d), each patch standardised."""
        transformer = self._transformer(hardware)
        missing = (0, -images.shape[3] % STRIDE, 0, -images.shape[2] % STRIDE)
        whole_patches = F.pad(images.float(), missing, "replicate")
        size = [cells * transformer.stride for cells in _grid_of(images)]
        patches, _ = transformer(F.interpolate(whole_patches, size, mode="bilinear"))
        return F.layer_norm(patches, patches.shape[-1:])

    def _transformer(self, hardware: Hardware) -> Any:
        """Loaded on first use, which never comes if every image is in the cache."""
        if hardware not in self._transformers:
            from talisman.accel.backbone import Backbone

            # Loading draws random numbers, and training must not depend on when the cache first misses.
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                self._transformers[hardware] = Backbone(self._files[0], self._files[1], hardware)
        return self._transformers[hardware]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        trained_on = state_dict.get(f"{prefix}weights_digest")
        if trained_on is not None and bytes(trained_on.int().tolist()).hex() != self._digest:
            raise TalismanError(
                f"The checkpoint was trained on other weights than {self._repository} has here. Use the "
                "config it was trained with, and copy the hub's cache (HF_HOME) from the machine that trained it."
            )
        super()._load_from_state_dict(state_dict, prefix, *others)


def _grid_of(pixels: torch.Tensor) -> tuple[int, int]:
    return -(-pixels.shape[-2] // STRIDE), -(-pixels.shape[-1] // STRIDE)


def _without_padding(image: torch.Tensor) -> torch.Tensor:
    """float (3, h, w) to uint8, less the padding below and to the right."""
    height, width = (int((edge != PADDING).sum()) for edge in (image[0, :, 0], image[0, 0]))
    image = image[:, :height, :width]
    if not image.numel() or image[:, ::STRIDE, ::STRIDE].min() < 0:
        raise TalismanError(
            "FrozenViT normalises pixels itself. Give the config's `data_preprocessor` "
            f"`mean=None, std=None, bgr_to_rgb=True, pad_value={PADDING}`."
        )
    return image.to(torch.uint8)


def cache_frozen_features(model: nn.Module, folder: Path) -> None:
    """Let the model's frozen transformer, if it has one, keep its features in `folder`."""
    for module in model.modules():
        if isinstance(module, FrozenViT):
            module.cache = FeatureCache(folder)


@MODELS.register_module()
class PatchPyramid(BaseModule):
    """Features at strides 8, 16, 32 and 64 from `FrozenViT`'s one grid, after ViTDet (Li et al., 2022).

    With `detail_channels`, two small convolutions on the pixels tell stride 8 where in a patch edges lie.
    """

    def __init__(
        self, in_channels: int, out_channels: int, detail_channels: int = 0, init_cfg: Any = None
    ) -> None:
        super().__init__(init_cfg)
        self.project = nn.Conv2d(in_channels, out_channels, 1)
        self.split = nn.Conv2d(in_channels, 4 * out_channels, 1)
        self.detail = None
        if detail_channels:
            self.detail = nn.Sequential(
                ConvModule(3, detail_channels, 4, stride=4, norm_cfg={"type": "BN"}),
                ConvModule(detail_channels, out_channels, 3, stride=2, padding=1, norm_cfg={"type": "BN"}),
            )
        self.smooth = nn.ModuleList(nn.Conv2d(out_channels, out_channels, 3, padding=1) for _ in range(3))

    def forward(self, inputs: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """Pixels (n, 3, h, w) and patches (n, in_channels, h / 16, w / 16) to four levels, finest first."""
        pixels, patches = inputs
        middle = self.project(patches)
        fine = _quarter(self.split(patches), middle)
        if self.detail:
            fine = fine + self.detail((pixels / 64 - 1).contiguous(memory_format=torch.channels_last))
        coarse = F.avg_pool2d(middle, 2, ceil_mode=True)
        levels = [smooth(level) for smooth, level in zip(self.smooth, (fine, middle, coarse), strict=True)]
        return *levels, F.avg_pool2d(levels[-1], 2, ceil_mode=True)


def _quarter(quarters: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    """(n, 4c, h, w) plus (n, c, h, w) to (n, c, 2h, 2w): a transposed convolution's layout, but faster."""
    count, channels, rows, columns = whole.shape
    cells = (
        quarters.permute(0, 2, 3, 1).unflatten(3, (2, 2, channels))
        + whole.permute(0, 2, 3, 1)[..., None, None, :]
    )
    return cells.transpose(2, 3).reshape(count, 2 * rows, 2 * columns, channels).permute(0, 3, 1, 2)
