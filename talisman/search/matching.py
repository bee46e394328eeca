"""What a matcher is: it says how well each image of a pool matches a query, and where."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from talisman.embedding.embeddings import Embeddings
from talisman.search.candidates import Candidates
from talisman.search.query import Query
from talisman.support.registry import Registry

SAMPLE_IMAGES = 400  # as many of a pool as a matcher fits anything on


class Located(NamedTuple):
    """The best match in each of n images."""

    boxes: np.ndarray  # (n, 4): xyxy, as fractions of the image
    vectors: np.ndarray  # (n, d), unit
    columns: np.ndarray  # (n,): which of `Matches.directions` it matched


@dataclass(frozen=True)
class Matches:
    """A pool against one party that takes turns: a target, or the whole query."""

    # Per direction: a row of `Query.examples_of` with `best_match` and `matches_nothing`; for words, only `target`.
    examples: list[dict[str, Any]]
    similarity: np.ndarray  # (pool, columns): what strategies maximise
    resemblance: np.ndarray  # (pool,): the best region's cosine, with no regard to scene or words
    directions: np.ndarray  # (examples, d): the unit vectors that regions are compared with
    locate: Callable[[np.ndarray], Located]  # for rows of the pool
    looks: Sequence[np.ndarray] = ()  # the columns, in groups of examples that look alike
    labeled: Callable[[], np.ndarray] | None = (
        None  # gives (m, d) unit vectors of the objects labelled already
    )
    remark: str = ""  # on what the match rests on, for the terminal


class Matcher(ABC):
    """Made once for a pool of `images`, so that what it fits there serves every query."""

    takes_words = False  # if so it is given `words`, the embeddings that images share with text

    def __init__(self, embeddings: Embeddings, images: pa.Table, words: Embeddings | None = None) -> None:
        self.embeddings, self.words = embeddings, words

    @abstractmethod
    def match(self, query: Query, pool: pa.Table) -> list[Matches]: ...

    def shortlist(self, query: Query, pool: Candidates, budget: int) -> pa.Table:
        """The part of a large pool that is worth matching exactly."""
        return pool.table()

    def outline(self, query: Query, picks: list[dict[str, Any]]) -> list[np.ndarray | None]:
        """For rows of PICKS, a box around the whole object as fractions, where that takes a closer look."""
        return [None] * len(picks)


MATCHERS = Registry[type[Matcher]](
    "matcher",
    cosine="talisman.search.cosine:CosineMatcher",
    whitened="talisman.search.whitened:WhitenedMatcher",
)
