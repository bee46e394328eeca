"""How far each kind of evidence is trusted. Scores are in standard deviations of a sample of the pool."""

from collections.abc import Callable

import numpy as np

from talisman.selection.similarity import unit

MOST_WORDS_WEIGHT = 1.4
_WORDS_GAIN, _SCENE_GAIN = 3.2, 0.45
_LOOK_COSINE = 0.05  # groups of examples that are less alike than this are different looks
_WEAK_NEGATIVE = 0.3  # the weight of a pool image that nobody has judged
_LOGIT_SCALE = 1.2


def standardiser(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Turns scores into standard deviations from the mean of the (n,) or (n, k) sample."""
    mean, deviation = sample.mean(axis=0), sample.std(axis=0).clip(min=1e-6)
    return lambda scores: (scores - mean) / deviation


def words_weight(examples: np.ndarray, is_typed: bool) -> float:
    """From the words' (n,) scores on the examples' images. Words that a person typed start with some credit.

    >>> words_weight(np.array([1.0, 1.0]), False), words_weight(np.array([1.0, -0.5]), False)
    (0.8, 0.0)
    """
    chance = (len(examples) - 1) ** 0.5  # about what the sum of any words' scores may come to
    earned = _WORDS_GAIN * (examples.sum() - chance) + 2 * MOST_WORDS_WEIGHT * is_typed
    return float(np.clip(earned / (len(examples) + 2), 0, MOST_WORDS_WEIGHT))


def clearness(examples: np.ndarray) -> np.ndarray:
    """How clearly n examples share each of k properties, from their (n, k) scores: a KL divergence from the pool.

    Half of a pool may be dark, so night's examples stand out less by their mean than by how closely they agree.

    >>> clearness(np.array([[1.0, 2.5, -1], [1.0, -0.3, -1]] * 5)).round(1)
    array([1.1, 0.7, 0. ])
    """
    mean, variance = examples.sum(axis=0) / (len(examples) + 1), examples.var(axis=0) + 1 / len(examples)
    return np.where(mean > 0.5, (mean**2 + variance - 1 - np.log(variance)) / 2, 0)


def scene_weight(examples: np.ndarray, sample: np.ndarray) -> float:
    """By how well the other examples' (n, d) scenes predict each one's, beside the pool's (m, d)."""
    if len(examples) < 3:
        return 0.5
    others = examples.sum(axis=0) - examples
    return _SCENE_GAIN * float(
        standardiser(sample @ others.T)((examples * others).sum(axis=1)).mean().clip(0, 2.5)
    )


def looks_of(examples: np.ndarray) -> np.ndarray:
    """For (n, d) unit vectors, the number of each one's look. A look needs two examples; a lone one joins the nearest.

    >>> looks_of(unit(np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0.2], [0, 1, -0.2]])))
    array([0, 1, 0, 1])
    """
    if len(examples) < 4:
        return np.zeros(len(examples), int)
    from scipy.cluster.hierarchy import fcluster, linkage

    distances = (1 - examples @ examples.T)[np.triu_indices(len(examples), 1)].clip(min=0)
    groups = fcluster(linkage(distances, "average"), 1 - _LOOK_COSINE, "distance")
    members = [rows for group in dict.fromkeys(groups) if len(rows := np.flatnonzero(groups == group)) > 1]
    if len(members) < 2:
        return np.zeros(len(examples), int)
    looks = (examples @ unit(np.stack([examples[rows].mean(axis=0) for rows in members])).T).argmax(axis=1)
    for look, rows in enumerate(members):
        looks[rows] = look
    return looks


def correction(features: np.ndarray, scores: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The (d,) weights of a ridge-logistic model of what `scores` get wrong, in the scores' own units.

    `features` is (n, d) and `scores` (n,). The first rows were judged, and `answers` says yes or no to each.
    The rest are images of the pool, most of which hold no target.
    """
    unjudged = len(features) - len(answers)
    truth = np.concatenate([answers, np.zeros(unjudged)])
    importance = np.concatenate([np.ones(len(answers)), np.full(unjudged, _WEAK_NEGATIVE)])
    fitted = offset = _LOGIT_SCALE * (scores - scores[: len(answers)].mean())
    kernel = features @ features.T + 25  # the intercept's prior variance
    for _newton_step in range(5):
        chance = 0.5 + 0.5 * np.tanh(fitted / 2)
        curvature = np.maximum(chance * (1 - chance), 0.02)
        dual = np.linalg.solve(
            kernel + np.diag(1 / (importance * curvature)), fitted - offset + (truth - chance) / curvature
        )
        fitted = offset + kernel @ dual
    return (features.T @ dual / _LOGIT_SCALE).astype(np.float32)
