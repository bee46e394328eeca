"""A pool of images and its store, ready to be asked any number of questions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from talisman.data.tables import IMAGES
from talisman.detection.files import DetectorFiles
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import EmbeddingSpec
from talisman.media.inbox import scan_inbox
from talisman.media.walking import OWN_FOLDER_MARK
from talisman.search.config import SelectionConfig
from talisman.search.matching import MATCHERS, Matcher
from talisman.search.query import Query
from talisman.search.search import Search
from talisman.selection.strategies import STRATEGIES
from talisman.support.errors import TalismanError
from talisman.support.locks import locked


class Miner:
    """The images and clips under `images`, a folder or URL. Their embeddings are kept in the folder `out`.

    Images are embedded when a search first needs them. With dinov2, an MMDetection `config` and
    `checkpoint` supply the regions. `embedding` is any other field of `EmbeddingSpec`.
    """

    def __init__(
        self,
        images: str | Path | pa.Table,
        out: str | Path,
        *,
        embedder: str = "dinov2",
        config: str | Path | None = None,
        checkpoint: str | Path | None = None,
        store: str | None = None,
        ray_address: str | None = None,
        known: pa.Table | None = None,
        **embedding: Any,
    ) -> None:
        """`images` may be a table of IMAGES. `known` are no candidates, but count in the pool's statistics."""
        self.out = Path(out).absolute()
        self.cache = self.out / OWN_FOLDER_MARK
        if detector := DetectorFiles.given(config, checkpoint):
            embedding = {"detector": detector, "proposer": "detector", **embedding}
        self.spec = EmbeddingSpec(embedder, **embedding)
        self.pool = images if isinstance(images, pa.Table) else self._scan(images)
        self._store, self._ray_address = store or str(self.out / "store"), ray_address
        self._known = IMAGES.empty_table() if known is None else known
        self._embeddings: dict[EmbeddingSpec, Embeddings] = {}
        self._matchers: dict[str, Matcher] = {}

    def search(
        self,
        query: str | Path | Query,
        *,
        targets: Sequence[str] = (),
        strategy: str = "gcmi",
        seed: Any = 0,
        **config: Any,
    ) -> Search:
        """Look for the boxes of the label file `query`. `config` is any setting of `params.yaml`'s `select`."""
        checked = SelectionConfig.checked(config)
        return Search(
            self, query if isinstance(query, Query) else Query.read(query, targets), strategy, checked, seed
        )

    def embeddings(self, strategy: str = "gcmi") -> Embeddings:
        """Those that the strategy reads. Some read a detector's, whatever the embedder."""
        spec = self.spec
        if STRATEGIES[strategy].reads == "detector" and not spec.kind.reads_detector:
            spec = replace(spec, encoder="detector", regions_kept=None)
        if spec not in self._embeddings:
            self._embeddings[spec] = Embeddings(spec, self._store, self._ray_address)
        return self._embeddings[spec]

    def matcher(self, name: str | None = None) -> Matcher:
        """Fitted to the pool on first use."""
        name = name or self.spec.kind.matcher
        if name not in self._matchers:
            images = pa.concat_tables([self.pool, self._known])
            self.embeddings().ensure(images)
            self._matchers[name] = MATCHERS[name](self.embeddings(), images)
        return self._matchers[name]

    def _scan(self, images: str | Path) -> pa.Table:
        with locked(self.out, "run"):
            inbox = scan_inbox(str(images), self.cache)
        inbox.report_skipped()
        if not inbox.images.num_rows:
            raise TalismanError(f"There is no readable image or clip in {images}. Check the path.")
        return inbox.images.sort_by("image_id")
