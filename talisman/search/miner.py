"""A pool of images and its store, ready to be asked any number of questions."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import IMAGES, among, attribute_of
from talisman.detection.files import DetectorFiles
from talisman.detection.predictions.source import PredictionFiles
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.spec import EmbeddingSpec
from talisman.media.inbox import scan_inbox
from talisman.media.walking import OWN_FOLDER_MARK
from talisman.search.candidates import Candidates
from talisman.search.config import SelectionConfig, words_by_default
from talisman.search.gate import Signatures
from talisman.search.matching import MATCHERS, SAMPLE_IMAGES, Matcher
from talisman.search.misses import read_question
from talisman.search.query import Query, listed
from talisman.search.search import Search
from talisman.selection.strategies import STRATEGIES
from talisman.support.errors import TalismanError
from talisman.support.files import write_text
from talisman.support.hub import SIGLIP
from talisman.support.locks import locked
from talisman.support.recent import Recent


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
        text_model: str = SIGLIP,
        **embedding: Any,
    ) -> None:
        """`images` may be a table of IMAGES. `known` are no candidates, but count in the pool's statistics."""
        self.out = Path(out).absolute()
        self.cache = self.out / OWN_FOLDER_MARK
        if detector := DetectorFiles.given(config, checkpoint):
            embedding = {"detector": detector, "proposer": "detector", **embedding}
        self.spec = EmbeddingSpec(embedder, **embedding)
        self.pool = (images if isinstance(images, pa.Table) else self._scan(images)).combine_chunks()
        self._store, self._ray_address = store or str(self.out / "store"), ray_address
        self._known = IMAGES.empty_table() if known is None else known
        self._embeddings: dict[EmbeddingSpec, Embeddings] = {}
        self._matchers: dict[tuple[str, bool], tuple[int, Matcher]] = {}
        self._filters: Recent[np.ndarray] = Recent(32)
        self._stored: dict[EmbeddingSpec, np.ndarray] = {}  # marks on the pool
        self._words_spec = EmbeddingSpec(
            "siglip", model=text_model, device=self.spec.device, precision=self.spec.precision
        )
        self.signatures, self.lock = Signatures(self.cache), threading.RLock()  # one search runs at a time
        self.outlining = threading.Lock()  # apart, so that no search waits for the model's second look

    @cached_property
    def candidates(self) -> Candidates:
        """The whole pool."""
        return Candidates.of(self.pool)

    @cached_property
    def words_by_default(self) -> bool:
        """A folder that was embedded without words stays without, until it is asked for them."""
        mark = self.cache / "embeds-words"
        if words_by_default() and not any(Path(self._store).glob("*/*.parquet")):
            write_text(mark, "")
        return words_by_default() and (mark.exists() or any(Path(self._store).glob("siglip-*/*.parquet")))

    def search(
        self,
        query: str | Path | Query | None = None,
        text: str | Sequence[str] | None = None,
        targets: str | Sequence[str] | None = None,
        *,
        labeled: str | Path | None = None,
        predictions: str | Path | PredictionFiles | None = None,
        only: Mapping[str, Sequence[str]] | None = None,
        ready_only: bool = False,
        strategy: str = "gcmi",
        seed: Any = 0,
        **config: Any,
    ) -> Search:
        """Look for the examples of `query`, a label file or a folder of crops, and for what `text` describes.

        `targets` narrows the query to those classes or slices. `labeled` is labelled data, to learn from and
        never to pick. `predictions` are a model's, whose misses are preferred.
        `only` keeps the images whose attributes have those values, and `ready_only` those that
        are embedded already. `config` is any setting of `params.yaml`'s `select`.
        """
        if not isinstance(query, Query):
            query = read_question(self.pool, query, targets, text, labeled, predictions)
        if config.get("words") is None:
            config["words"] = bool(query.texts) or self.words_by_default
        checked, reads = SelectionConfig.checked(config), STRATEGIES[strategy].reads
        if query.texts and reads == "similarity" and not self.takes_words(checked):
            raise TalismanError(
                "Words are off, or this embedder takes none. Set `select.words` to true, with dinov2."
            )
        pool = self._ready(checked) if ready_only else self.candidates
        for name, values in (only or {}).items():
            pool = pool.where(self._having(name, listed(values)))
        return Search(self, pool, query, strategy, checked, seed, ready_only)

    def embed(
        self, words: bool | None = None, on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> None:
        """Embed what the store lacks, for regions and for words. Other threads may search meanwhile."""
        specs = [self.spec, self._words_spec][: 1 + (self.words_by_default if words is None else words)]
        done, total = 0, len(specs) * len(self.pool)

        def count(images: int) -> None:
            nonlocal done
            on_progress(done := done + images, total)

        # With models of their own, since a search may be using the others.
        stores = [Embeddings(spec, self._store, self._ray_address, self.cache) for spec in specs]
        count(sum(int(each.stored(self.pool).sum()) for each in stores))
        Embeddings.ensure_all(stores, self.pool, count)

    def embeddings(self, strategy: str = "gcmi") -> Embeddings:
        """Those that the strategy reads. Some read a detector's, whatever the embedder."""
        if STRATEGIES[strategy].reads == "detector" and not self.spec.kind.reads_detector:
            return self._of(replace(self.spec, encoder="detector", regions_kept=None))
        return self._of(self.spec)

    def takes_words(self, config: SelectionConfig) -> bool:
        return config.words and MATCHERS[config.matcher or self.spec.kind.matcher].takes_words

    def stores(self, config: SelectionConfig) -> list[Embeddings]:
        """What the matcher reads. Words come first, so that a model that is out of reach stops the run at once."""
        return [self._of(spec) for spec in (self._words_spec, self.spec)[not self.takes_words(config) :]]

    def matcher(self, config: SelectionConfig | None = None, ready_only: bool = False) -> Matcher:
        """Fitted to the pool on first use; with `ready_only`, again until a full sample of it is embedded."""
        config = config or SelectionConfig()
        key = config.matcher or self.spec.kind.matcher, self.takes_words(config)
        enough = min(len(self.pool), SAMPLE_IMAGES) if ready_only else len(self.pool)
        if key not in self._matchers or self._matchers[key][0] < enough:
            images = self._ready(config).table() if ready_only else pa.concat_tables([self.pool, self._known])
            *words, regions = stores = self.stores(config)
            Embeddings.ensure_all(stores, images)
            if key not in self._matchers or self._matchers[key][0] < min(len(images), SAMPLE_IMAGES):
                self._matchers[key] = len(images), MATCHERS[key[0]](regions, images, *words)
            self._matchers[key] = len(images), self._matchers[key][1]
        return self._matchers[key][1]

    def _of(self, spec: EmbeddingSpec) -> Embeddings:
        if spec not in self._embeddings:
            self._embeddings[spec] = Embeddings(spec, self._store, self._ray_address, self.cache)
        return self._embeddings[spec]

    def _ready(self, config: SelectionConfig) -> Candidates:
        ready = self.candidates
        with self.lock:
            for each in self.stores(config):
                if each.spec not in self._stored or not self._stored[each.spec].all():
                    self._stored[each.spec] = each.stored(self.pool)
                ready = ready.where(self._stored[each.spec])
        return ready

    def _having(self, attribute: str, values: list[str]) -> np.ndarray:
        with self.lock:
            if (key := repr((attribute, values))) not in self._filters:
                self._filters[key] = among(attribute_of(self.pool, attribute), values).to_numpy()
            return self._filters[key]

    def _scan(self, images: str | Path) -> pa.Table:
        with locked(self.out, "run"):
            inbox = scan_inbox(str(images), self.cache)
        inbox.report_skipped()
        if not inbox.images.num_rows:
            raise TalismanError(f"There is no readable image or clip in {images}. Check the path.")
        return inbox.images.sort_by("image_id")
