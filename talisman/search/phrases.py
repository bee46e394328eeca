"""The words for a target: those that a person typed, or else its class's and its slice's names."""

from typing import NamedTuple

import numpy as np

from talisman.data.targets import Target
from talisman.search.space import Space
from talisman.selection.evidence_weights import clearness, standardiser
from talisman.selection.similarity import unit

# Examples are often of a slice that nobody has named, and the class's name alone would lead out of it.
_SCENES = [
    "at night",
    "at dusk",
    "in the rain",
    "in the snow",
    "in fog",
    "on a highway",
    "in a tunnel",
    "indoors",
    "underwater",
    "seen from above",
]
_CLEAR_SCENE = 0.25  # of `clearness`


class Phrase(NamedTuple):
    text: str
    vector: np.ndarray  # (e,): a view's product with it, less `offset`, is in standard deviations of the pool
    offset: float

    def score(self, views: np.ndarray) -> np.ndarray:
        """(n, e) views to (n,) scores."""
        return views @ self.vector - self.offset


def phrase_of(space: Space, texts: list[str]) -> Phrase:
    """What the texts say together."""
    assert space.words
    vector = unit(space.words.of_words(texts)).mean(axis=0)
    scores = space.sample_views @ vector
    deviation = max(float(scores.std()), 1e-6)
    return Phrase(" / ".join(texts), vector / deviation, float(scores.mean()) / deviation)


def default_phrase(space: Space, target: Target, examples: np.ndarray) -> Phrase:
    """`examples` are the (n, e) views of the examples' images."""
    assert space.words
    name = f"a {target.label}".replace("_", " ")
    if target.conditions:
        values = ", ".join(value for _, value in target.conditions).replace("_", " ")
        return phrase_of(space, [f"{name} in a {values} scene"])
    if len(examples) >= 3:
        scenes = unit(space.words.of_words([f"a scene {scene}" for scene in _SCENES])).T
        clear = clearness(standardiser(space.sample_views @ scenes)(examples @ scenes))
        if clear.max() >= _CLEAR_SCENE:
            name += f" {_SCENES[clear.argmax()]}"
    return phrase_of(space, [name])
