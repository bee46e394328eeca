"""A folder of images that is scanned and embedded in the background, while the page already uses it."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from talisman.data.tables import Dataset
from talisman.detection.predictions.table import Predictions
from talisman.media.inbox import scan_inbox
from talisman.media.walking import OWN_FOLDER_MARK
from talisman.mining.origin import Origin
from talisman.support.errors import TalismanError
from talisman.support.locks import locked
from talisman.web.cards import Row, menus

if TYPE_CHECKING:
    from talisman.embedding.spec import EmbeddingSpec
    from talisman.search.miner import Miner

_FIRST_IMAGES = 32  # embedded apart from the rest, so that there is soon something to search


class _StoppedError(Exception):
    """The server is closing."""


@dataclass
class Job:
    """How far a piece of background work has come."""

    done: int = 0
    is_running: bool = False
    error: str | None = None


class Pool:
    """The images of `origin`. `options` are `Miner`'s; with `words` None, the folder's own default holds."""

    def __init__(self, origin: Origin, out: Path, words: bool | None, **options: Any) -> None:
        self.location, self.words_allowed = str(origin.images), words is not False
        self._origin, self._out, self._options = origin, out, options
        self.images: dict[str, Row] = {}  # by id, in the order of their names
        self.table: pa.Table | None = None
        self.miner: Miner | None = None
        self.labeled = Dataset.empty()
        self.predictions: Predictions | None = None
        self.menus: dict[str, list[str]] = {}
        self.set_aside: list[str] = []
        self.regions, self.words = Job(), Job()
        self._wants_words, self._is_stopped = bool(words), False
        self._lock, self._threads = threading.Lock(), list[threading.Thread]()

    def start(self) -> None:
        """Begin, or try again whatever has failed."""
        if self.regions.error or not self.regions.done:
            self._run(self.regions, self._open)
        if self.words.error:
            self._run(self.words, self._embed_words)

    def want_words(self) -> None:
        """Embed for words too, if that has not begun."""
        self._wants_words = True
        if self.miner and self.words_allowed and not (self.words.done or self.words.error):
            self._run(self.words, self._embed_words)

    def stop(self) -> None:
        """Work ends after the present shard."""
        self._is_stopped = True

    def wait(self) -> None:
        """Until no work is running."""
        for thread in self._threads:  # one that starts another has listed it before it ends
            thread.join()

    def _run(self, job: Job, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except _StoppedError:
                pass
            except (TalismanError, OSError) as error:
                job.error = str(error)
            except Exception as error:  # the page must hear of it, or it would wait for ever
                traceback.print_exc()
                job.error = f"{type(error).__name__}: {error}"
            job.is_running = False

        with self._lock:
            if not job.is_running:
                job.is_running, job.error = True, None
                self._threads.append(thread := threading.Thread(target=run, daemon=True))
                thread.start()

    def _open(self) -> None:
        if self.table is None:
            self._scan()
        from talisman.search.config import SelectionConfig
        from talisman.search.miner import Miner

        miner = self.miner or Miner(self.table, self._out, **self._options)
        self.words_allowed &= miner.takes_words(SelectionConfig(words=True))
        self.miner = miner
        if self._wants_words or (self.words_allowed and miner.words_by_default):
            self.want_words()
        self._embed(self.regions, miner.spec)

    def _scan(self) -> None:
        with locked(self._out, "run"):
            sidecar = Path(self._origin.sidecar) if self._origin.sidecar else None
            inbox = scan_inbox(self.location, self._out / OWN_FOLDER_MARK, sidecar=sidecar)
        inbox.report_skipped()
        self.set_aside = [f"{file}: {reason}" for file, reason in inbox.skipped]
        if not inbox.images.num_rows:
            raise TalismanError(
                f"There is no readable image or clip in {self.location}. Add some, and try again."
            )
        self.labeled, self.predictions = self._origin.read_known(inbox.images)
        rows = sorted(inbox.images.to_pylist(), key=lambda row: (row["video"] or row["path"], row["path"]))
        self.images, self.menus = {row["image_id"]: row for row in rows}, menus(inbox.images)
        self.table = inbox.images.sort_by("image_id")

    def _embed_words(self) -> None:
        from talisman.search.config import SelectionConfig

        assert self.miner
        self._embed(self.words, self.miner.stores(SelectionConfig(words=True))[0].spec)

    def _embed(self, job: Job, spec: "EmbeddingSpec") -> None:
        """Regions and words go side by side, in one order, so that both are ready for the same images."""
        from talisman.embedding.embeddings import Embeddings

        assert self.miner
        pool, embeddings = self.miner.pool, Embeddings(spec, self._out / "store")  # with a model of its own

        def count(images: int) -> None:
            job.done += images
            if self._is_stopped:
                raise _StoppedError

        job.done = int(embeddings.stored(pool).sum())
        if not job.done:
            embeddings.ensure(pool[:_FIRST_IMAGES], count)
        if job is self.regions:  # only now, so that a mistaken path or model is not remembered
            self._origin.write(self._out)
        embeddings.ensure(pool, count)
        job.done = len(pool)
