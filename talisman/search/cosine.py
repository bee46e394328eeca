"""The paper's matcher: plain cosines between regions and examples."""

from functools import partial

import numpy as np
import pyarrow as pa

from talisman.embedding.embeddings import Embeddings
from talisman.embedding.regions import Regions
from talisman.embedding.windows import matching_extent
from talisman.search.matching import Matches
from talisman.search.query import Query
from talisman.selection.similarity import RegionScorer, unit


class CosineMatcher:
    """S[u, q] is the largest cosine between any region of pool image u and any box of query image q."""

    def __init__(self, embeddings: Embeddings, _images: pa.Table) -> None:
        self._embeddings = embeddings

    def match(self, query: Query, pool: pa.Table) -> list[Matches]:
        examples = [example for target in query.targets for example in query.examples_of(target)]
        examples.sort(key=lambda example: example["image_id"])
        directions = unit(
            self._embeddings.of_boxes(query.examples.with_boxes(pa.Table.from_pylist(examples)))
        )
        scorer = RegionScorer(directions, None, self._embeddings.spec.hardware)
        (cosines,) = self._embeddings.score(
            pool, ["vectors"], lambda regions: [scorer.best_cosines(regions.vectors)]
        )
        first_columns = np.unique([example["image_id"] for example in examples], return_index=True)[1]
        similarity = np.maximum.reduceat(cosines, first_columns, axis=1)
        locate = partial(locate_matches, self._embeddings, scorer, ["vectors"])
        return [Matches(examples, similarity, cosines.max(axis=1), cosines.max(axis=0), directions, locate)]


def locate_matches(
    embeddings: Embeddings, scorer: RegionScorer, columns: list[str], images: pa.Table
) -> list[np.ndarray]:
    """`Matches.locate`, for a scorer that reads those columns of the store."""

    def locate(regions: Regions) -> list[np.ndarray]:
        cosines, vectors, examples = scorer.best_regions(regions.vectors, regions.scales)
        pairs = zip(regions.boxes.astype(np.float32), cosines, strict=True)
        whole = embeddings.spec.outlines_objects
        boxes = [each[scores.argmax()] if whole else matching_extent(each, scores) for each, scores in pairs]
        return [np.stack(boxes), vectors, examples]

    return embeddings.gather(images, [*columns, "boxes"], locate)
