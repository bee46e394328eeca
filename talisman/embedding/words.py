"""The `siglip` encoder: one embedding of each whole image, in a space that it shares with words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from talisman.embedding.regions import Regions
from talisman.embedding.spec import EmbeddingSpec, EncoderKind
from talisman.media.images import load_image
from talisman.support.files import digest
from talisman.support.hub import siglip_files

if TYPE_CHECKING:
    from torch import Tensor

_PROMPTS = ("a photo of {}.", "{}", "a picture showing {}.")
_SAMPLES, _SAMPLE_BYTES = 64, 2**16


class WordsEncoder:
    def __init__(self, spec: EmbeddingSpec) -> None:
        from talisman.accel.siglip import Siglip  # loads torch, which a full store does without

        weights, tokenizer, config = siglip_files(spec.model)
        self._hardware, self._model = spec.hardware, Siglip(weights, tokenizer, config, spec.hardware)

    def embed(self, paths: Sequence[str]) -> Iterator[Regions]:
        return (
            Regions(scene=each[None].astype(np.float16))
            for each in self._map([(path, None) for path in paths])
        )

    def describe(self, paths: Sequence[str], boxes: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Of each box cut out of its image."""
        vectors = self._map([(path, box) for path, each in zip(paths, boxes, strict=True) for box in each])
        return (np.stack([next(vectors) for _ in each]) for each in boxes)

    def describe_words(self, phrases: Sequence[str]) -> Iterator[np.ndarray]:
        """Each phrase's (e,) embedding: the mean over a few ways of saying it."""
        return (
            self._model.texts([each.format(phrase) for each in _PROMPTS]).mean(0).cpu().numpy()
            for phrase in phrases
        )

    def _map(self, sources: Sequence[tuple[str, np.ndarray | None]]) -> Iterator[np.ndarray]:
        import torch

        from talisman.accel.batching import map_batches

        side = self._model.side

        def prepare(source: tuple[str, np.ndarray | None]) -> tuple["Tensor", None]:
            path, box = source
            image = load_image(path, 2 * side if box is None else None)[0]
            squashed = image.resize(
                (side, side), Image.Resampling.BILINEAR, None if box is None else tuple(box.tolist())
            )
            return self._hardware.upload(torch.from_numpy(np.array(squashed))).permute(2, 0, 1), None

        return map_batches(
            sources,
            prepare,
            lambda pixels, _: list(self._model.images(torch.stack(pixels)).cpu().numpy()),
            self._hardware,
        )


def _identity(spec: EmbeddingSpec) -> list[str]:
    """Samples of the weights. Hashing all 1.5 GB would add a second to every command."""
    weights, _, config = siglip_files(spec.model)
    size, samples = weights.stat().st_size, [config.read_bytes()]
    with weights.open("rb") as file:
        for number in range(_SAMPLES):
            file.seek(size * number // _SAMPLES)
            samples.append(file.read(_SAMPLE_BYTES))
    return [digest(b"".join(samples))]


WORDS = EncoderKind(WordsEncoder, identity=_identity)
