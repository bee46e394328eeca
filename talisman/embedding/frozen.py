"""The `dinov2` encoder: one pass of any frozen timm model per image, with features pooled per region."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from talisman.embedding.proposers import pool_patches
from talisman.embedding.regions import Regions, quantize
from talisman.embedding.spec import PROPOSERS, EmbeddingSpec, EncoderKind
from talisman.media.decoding import Fit
from talisman.media.images import load_image
from talisman.support.files import digest_file
from talisman.support.hub import timm_files

if TYPE_CHECKING:
    from torch import Tensor

_CROP_SIDES = 112, 224  # a crop is scaled to lie between these
_Images = list[tuple[int, np.ndarray]]  # each one's index among the paths, and its (w, h, w, h)


class FrozenEncoder:
    def __init__(self, spec: EmbeddingSpec) -> None:
        from talisman.accel.backbone import Backbone  # loads torch, which a full store does without

        self._spec, self._backbone = spec, Backbone(*timm_files(spec.model), spec.hardware)
        self._propose = PROPOSERS[spec.proposer].build(spec)
        self.fit, self.hardware = Fit(spec.image_size, self._backbone.stride), spec.hardware

    def embed(self, paths: Sequence[str]) -> Iterator[Regions]:
        from talisman.embedding.feeding import embed_each

        return embed_each(self, paths)

    def encode(self, paths: Sequence[str], pixels: "Tensor") -> dict[str, "Tensor"]:
        """Pooling and quantising stay on the device."""
        import torch

        def filled(arrays: Sequence[Any]) -> "Tensor":
            """Repeats fill an image's slots, and change no maximum."""
            slots, tensors = self._spec.region_count, (torch.as_tensor(each) for each in arrays)
            return torch.stack(
                [each if len(each) == slots else each.tile(slots, 1)[:slots] for each in tensors]
            )

        patches, scenes = self._backbone(pixels)
        boxes, vectors = zip(*self._propose(paths, patches), strict=True)
        return {
            "boxes": filled(boxes).half(),
            "count": torch.tensor([len(each) for each in boxes], dtype=torch.int32),
            **quantize(filled(vectors).float()),
            "scene": scenes.half(),
        }

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        def vectors(images: _Images, patches: "Tensor", _scenes: "Tensor") -> list[np.ndarray]:
            return list(map(pool_patches, patches, (boxes[index] / size for index, size in images)))

        return self._map(paths, vectors)

    def patches(self, paths: Sequence[str]) -> Iterator[np.ndarray]:
        """Each image's (rows, columns, d) features."""
        return self._map(paths, lambda _images, patches, _scenes: list(patches.half().cpu().numpy()))

    def isolate(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """As `describe`, but of each box cut out, with nothing around it."""
        cuts = [(path, box) for path, each in zip(paths, boxes, strict=True) for box in each]
        vectors = self._map(
            [path for path, _ in cuts],
            lambda _, patches, __: list(patches.float().mean((1, 2)).cpu().numpy()),
            [box for _, box in cuts],
        )
        return (np.stack([next(vectors) for _ in each]) for each in boxes)

    def _map(
        self, paths: Sequence[str], read: Callable[..., list[Any]], cuts: Sequence[np.ndarray] = ()
    ) -> Iterator[Any]:
        """`read` gets a batch's images, their patch features and their scene vectors. `cuts` has a box per path."""
        import torch

        from talisman.accel.batching import map_batches

        def prepare(index: int) -> tuple["Tensor", tuple[int, np.ndarray]]:
            image, size = load_image(paths[index], None if cuts else self.fit.longest)
            fitted, box = self.fit.size_for(size), None
            if cuts:
                box, size = tuple(cuts[index].tolist()), tuple(cuts[index][2:] - cuts[index][:2])
                scale = np.clip(max(size), *_CROP_SIDES) / max(size)
                fitted = Fit(_CROP_SIDES[1], self.fit.stride).size_for([side * scale for side in size])
            pixels = torch.from_numpy(np.array(image.resize(fitted, Image.Resampling.BILINEAR, box)))
            return self.hardware.upload(pixels).permute(2, 0, 1), (index, np.tile(size, 2))

        def compute(pixels: list["Tensor"], images: _Images) -> list[Any]:
            return read(images, *self._backbone(torch.stack(pixels)))

        return map_batches(range(len(paths)), prepare, compute, self.hardware)


FROZEN = EncoderKind(
    FrozenEncoder,
    matcher="whitened",
    identity=lambda spec: [spec.image_size, *map(digest_file, timm_files(spec.model))],
)
