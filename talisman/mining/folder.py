"""Embedding and mining a folder of images, with no workspace, training or server."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from talisman.annotations.export_record import ExportRecord
from talisman.annotations.queries import refuse_foreign_query
from talisman.data.tables import paths_of
from talisman.detection.predictions.source import PredictionFiles
from talisman.media.walking import EXPORT_MARK
from talisman.mining.findings import SAVED_QUERY
from talisman.mining.origin import Origin
from talisman.reporting.picks_files import refuse_to_replace_picks, write_picks
from talisman.reporting.review import write_review
from talisman.search.config import SelectionConfig
from talisman.search.miner import Miner
from talisman.search.misses import read_question
from talisman.search.picks import PICKS
from talisman.search.query import Query
from talisman.support.files import replacing
from talisman.support.locks import locked
from talisman.support.own_files import refuse_to_replace
from talisman.support.parquet import write_table
from talisman.support.progress import say


def embed_folder(images: str | Path, out: Path, words: bool | None = None, **options: Any) -> str:
    """Fill the store in `out`, list the images in `out/images.parquet`, and return the store's location."""
    refuse_to_replace(out / "images.parquet")
    with locked(out, "run"):
        miner = Miner(images, out, **options)
        miner.embed(words if miner.takes_words(SelectionConfig(words=True)) else False)
        write_table(out / "images.parquet", miner.pool)
        Origin.read(out).updated(images, options).write(out)
    return miner.embeddings().store.location


def mine(
    images: str | Path,
    query: str | Path | None = None,
    budget: int = 100,
    out: str | Path = "picks",
    *,
    text: str | Sequence[str] | None = None,
    targets: str | Sequence[str] | None = None,
    labeled: str | Path | None = None,
    predictions: str | Path | PredictionFiles | None = None,
    strategy: str = "gcmi",
    per_video: int | None = None,
    **options: Any,
) -> pa.Table:
    """Pick the `budget` images under `images` that best match `query` and `text`, as in `Miner.search`.

    Writes the picks, a page to review them and the query into `out`, and returns the picks. Embeddings stay
    there, so another call embeds only what is new. `options` are `Miner`'s, and any of `params.yaml`'s `select`.
    """
    config = {name: options.pop(name) for name in SelectionConfig.model_fields if name in options}
    config["caps"] = {**config.get("caps", {}), **({"video": per_video} if per_video else {})}
    # A mistake in the query shows before the scan, unless it takes predictions, which are matched with the pool.
    folder, asked = Path(out).absolute(), None if predictions else Query.read(query, targets, text, labeled)
    refuse_to_replace_picks(folder)
    refuse_to_replace(folder / "review.html")
    refuse_foreign_query(folder / SAVED_QUERY)
    with locked(folder, "run"):
        miner = Miner(images, folder, **options)
        asked = asked or read_question(miner.pool, query, targets, text, labeled, predictions)
        say(
            asked.describe()
            + ". To look for fewer, give --target." * (len(asked.targets) > 1 and not targets)
        )
        search = miner.search(asked, strategy=strategy, budget=budget, **config)
        picks = _with_lasting_paths(search.next(), miner)
        asked.save(folder / SAVED_QUERY)
        Origin.read(folder).updated(images, options, labeled=labeled).with_predictions(predictions).write(
            folder
        )
        write_picks(folder, picks, search.account.notes())
        if asked.labeled.classes:  # so that an export can offer annotators all of them
            ExportRecord(folder).add_classes(asked.labeled.classes)
        write_review(folder / "review.html", "Talisman picks", picks.to_pylist(), search.examples)
    for line in search.account.lines():
        say(line)
    return picks


def _with_lasting_paths(picks: pa.Table, miner: Miner) -> pa.Table:
    """A clip's frames are only cached, and the next scan may drop them. Those that were picked are copied."""
    paths = paths_of(picks)
    for image_id, path in paths.items():
        if Path(path).is_relative_to(miner.cache):
            with replacing(kept := miner.out / "picked-frames" / f"{image_id}.jpg") as scratch:
                (kept.parent / EXPORT_MARK).touch()  # so that no scan takes them for new images
                shutil.copyfile(path, scratch)
            paths[image_id] = str(kept)
    return picks.set_column(PICKS.get_field_index("path"), "path", pa.array(paths.values(), pa.string()))
