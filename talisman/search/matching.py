"""What a matcher is: it says how well each image of a pool matches a query's examples, and where."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from talisman.embedding.embeddings import Embeddings
from talisman.search.query import Query
from talisman.support.registry import Registry


@dataclass(frozen=True)
class Matches:
    """A pool against the examples of one party that takes turns: a target, or the whole query."""

    examples: list[dict[str, Any]]  # from `Query.examples_of`
    similarity: np.ndarray  # (pool, columns): what strategies maximise
    resemblance: np.ndarray  # (pool,): the best region's cosine, with no regard to the scene
    best_match: np.ndarray  # (examples,): the best cosine that each alone has anywhere in the pool
    directions: np.ndarray  # (examples, d): the unit vectors that regions are compared with
    # For n images, each one's best match: its box (n, 4) as fractions, unit vector (n, d) and example (n,).
    locate: Callable[[pa.Table], list[np.ndarray]]


class Matcher(Protocol):
    """Made once for a pool, so that what it fits there serves every query."""

    def __init__(self, embeddings: Embeddings, images: pa.Table) -> None: ...

    def match(self, query: Query, pool: pa.Table) -> list[Matches]: ...


MATCHERS = Registry[type[Matcher]](
    "matcher",
    cosine="talisman.search.cosine:CosineMatcher",
    whitened="talisman.search.whitened:WhitenedMatcher",
)
