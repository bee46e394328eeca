"""The step of an MMDetection pipeline that reads an image."""

from typing import Any

import mmcv
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from talisman.media.images import SIDEWAYS, exif_orientation, load_image, read_image_bytes
from talisman.support.errors import unknown

_COLOR_TYPES = ("color", "grayscale", "unchanged")
_MIRRORED, _UPSIDE_DOWN = (2, 3, 6, 7), (3, 4, 7, 8)  # EXIF orientations, once rows and columns are right


@TRANSFORMS.register_module()
class LoadUprightImage(BaseTransform):
    """Stands in for `LoadImageFromFile`, with the pixels that the rest of Talisman sees, in BGR order.

    Options about where and how files are read have no bearing. An image is always turned upright, as its
    boxes are.
    """

    def __init__(self, to_float32: bool = False, color_type: str = "color", **_: Any) -> None:
        self._to_float32, self._color_type = to_float32, color_type.removesuffix("_ignore_orientation")
        if self._color_type not in _COLOR_TYPES:
            raise unknown("`color_type` of LoadImageFromFile", color_type, _COLOR_TYPES)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Adds `img`, (height, width[, channels]), and its shape."""
        pixels = self._read(results["img_path"])
        pixels = np.array(pixels, np.float32 if self._to_float32 else None, order="C")
        return {**results, "img": pixels, "img_shape": pixels.shape[:2], "ori_shape": pixels.shape[:2]}

    def _read(self, path: str) -> np.ndarray:
        if self._color_type == "unchanged":
            return _with_its_own_depth_and_channels(path)
        image, _ = load_image(path)
        if self._color_type == "grayscale":
            return np.asarray(image.convert("L"))
        return np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, image.width, 3)


def _with_its_own_depth_and_channels(path: str) -> np.ndarray:
    orientation = exif_orientation(path)
    pixels = mmcv.imfrombytes(read_image_bytes(path), flag="unchanged", backend="cv2")
    if orientation in SIDEWAYS:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in _UPSIDE_DOWN else 1, :: -1 if orientation in _MIRRORED else 1]
