"""The paper's matcher: plain cosines between regions and examples."""

from functools import partial

import numpy as np
import pyarrow as pa
import torch

from talisman.data.tables import lowest_ids
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.regions import Regions
from talisman.embedding.windows import matching_box
from talisman.search.matching import Located, Matcher, Matches
from talisman.search.query import Query
from talisman.selection.similarity import RegionScorer, unit, weakest_match

_SAMPLE_IMAGES = 100


class CosineMatcher(Matcher):
    """S[u, q] is the largest cosine between any region of pool image u and any box of query image q."""

    def __init__(self, embeddings: Embeddings, images: pa.Table, words: None = None) -> None:
        super().__init__(embeddings, images)
        sample = embeddings.read(lowest_ids(images, _SAMPLE_IMAGES), ["vectors"])
        self._weakest_match = weakest_match(torch.from_numpy(unit(sample.dequantize())))

    def match(self, query: Query, pool: pa.Table) -> list[Matches]:
        examples = [example for target in query.targets for example in query.examples_of(target)]
        examples.sort(key=lambda example: example["image_id"])
        directions = unit(self.embeddings.of_boxes(query.examples.with_boxes(pa.Table.from_pylist(examples))))
        scorer = RegionScorer(directions, None, self.embeddings.spec.hardware)
        (cosines,) = self.embeddings.score(
            pool, ["vectors"], lambda regions: [scorer.best_cosines(regions.vectors)]
        )
        for example, best in zip(examples, cosines.max(axis=0).tolist(), strict=True):
            example.update(best_match=best, matches_nothing=best < self._weakest_match)
        first_columns = np.unique([example["image_id"] for example in examples], return_index=True)[1]
        similarity = np.maximum.reduceat(cosines, first_columns, axis=1)
        locate = partial(self._locate, scorer, pool)
        labeled = [each for target in query.targets if len((each := query.labeled_objects(target)).boxes)]
        return [
            Matches(
                examples,
                similarity,
                cosines.max(axis=1),
                directions,
                locate,
                labeled=lambda: unit(np.vstack([directions[:0], *map(self.embeddings.of_boxes, labeled)])),
            )
        ]

    def _locate(self, scorer: RegionScorer, pool: pa.Table, rows: np.ndarray) -> Located:
        def locate(regions: Regions) -> list[np.ndarray]:
            cosines, vectors, columns = scorer.best_regions(regions.vectors)
            outlines = self.embeddings.spec.outlines_objects
            return [
                np.stack(
                    [matching_box(*pair, outlines) for pair in zip(regions.boxes, cosines, strict=True)]
                ),
                vectors,
                columns,
            ]

        return Located(*self.embeddings.gather(pool.take(rows), ["vectors", "boxes"], locate))
