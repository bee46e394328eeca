"""The `siglip` encoder: one embedding of each whole image, in a space that it shares with words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from talisman.embedding.regions import Regions
from talisman.embedding.spec import EmbeddingSpec, EncoderKind
from talisman.media.decoding import Fit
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
        self.hardware, self._model = spec.hardware, Siglip(weights, tokenizer, config, spec.hardware)
        self.fit = Fit(2 * self._model.side, square=self._model.side)

    def embed(self, paths: Sequence[str]) -> Iterator[Regions]:
        from talisman.embedding.feeding import embed_each

        return embed_each(self, paths)

    def encode(self, _paths: Sequence[str], pixels: "Tensor") -> dict[str, "Tensor"]:
        """Of whole images, squashed to a square."""
        return {"scene": self._model.images(pixels).half()}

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

    def _map(self, sources: Sequence[tuple[str, np.ndarray]]) -> Iterator[np.ndarray]:
        import torch

        from talisman.accel.batching import map_batches

        side = self._model.side

        def prepare(source: tuple[str, np.ndarray]) -> tuple["Tensor", None]:
            path, box = source
            squashed = load_image(path)[0].resize(
                (side, side), Image.Resampling.BILINEAR, tuple(box.tolist())
            )
            return self.hardware.upload(torch.from_numpy(np.array(squashed))).permute(2, 0, 1), None

        return map_batches(
            sources,
            prepare,
            lambda pixels, _: list(self._model.images(torch.stack(pixels)).cpu().numpy()),
            self.hardware,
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
