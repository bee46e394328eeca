"""Embedding and mining a folder of images, with no workspace, training or server."""

import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from talisman.annotations.reading import read_dataset
from talisman.data.tables import paths_of, rows_except
from talisman.data.targets import Target
from talisman.detection.files import DetectorFiles
from talisman.embedding.embeddings import Vectors
from talisman.embedding.spec import DINOV2, EmbedderSpec
from talisman.media.inbox import scan_inbox
from talisman.media.walking import EXPORT_MARK, OWN_FOLDER_MARK
from talisman.reporting.review import write_review
from talisman.search.picks import PICKS, Options, pick
from talisman.search.query import Problem
from talisman.selection.strategies import strategy_named
from talisman.support.errors import TalismanError
from talisman.support.files import replacing
from talisman.support.locks import locked
from talisman.support.own_files import refuse_to_replace
from talisman.support.parquet import write_table
from talisman.support.progress import say


def _scan(images: str | Path, out: Path) -> pa.Table:
    inbox = scan_inbox(str(images), out / OWN_FOLDER_MARK)
    inbox.report_skipped()
    if not inbox.images.num_rows:
        raise TalismanError(f"There is no readable image or clip in {images}. Check the path.")
    return inbox.images


def embed_folder(
    images: str | Path, out: Path, spec: EmbedderSpec, ray_address: str | None = None
) -> Vectors:
    """Fill the store in `out`, and list the images in `out/images.parquet`."""
    vectors = Vectors(spec, out.absolute() / "store", ray_address)
    refuse_to_replace(out / "images.parquet")
    with locked(out, "run"):
        found = _scan(images, out.absolute())
        vectors.ensure(found)
        write_table(out / "images.parquet", found)
    return vectors


def _with_lasting_paths(picks: pa.Table, out: Path) -> pa.Table:
    """A clip's frames are only cached, and the next scan may drop them. Those that were picked are copied."""
    paths = []
    for image_id, path in paths_of(picks).items():
        if Path(path).is_relative_to(out / OWN_FOLDER_MARK):
            with replacing(kept := out / "picked-frames" / f"{image_id}.jpg") as scratch:
                (kept.parent / EXPORT_MARK).touch()  # so that no scan takes them for new images
                shutil.copyfile(path, scratch)
            path = str(kept)
        paths.append(path)
    return picks.set_column(PICKS.get_field_index("path"), "path", pa.array(paths, pa.string()))


def mine(
    images: str | Path,
    query: str | Path,
    budget: int,
    out: str | Path,
    *,
    strategy: str = "gcmi",
    embedder: str = "dinov2",
    config: str | Path | None = None,
    checkpoint: str | Path | None = None,
    model: str = DINOV2,
    device: str = "auto",
    per_video: int | None = None,
) -> pa.Table:
    """Pick the `budget` images under `images` that best match the boxes of the label file `query`.

    Writes `out/picks.parquet` and `out/review.html`, and returns the picks. Vectors stay in `out`, so
    another call embeds only what is new. With dinov2, a `config` and `checkpoint` supply the regions.
    """
    if budget < 1:
        raise TalismanError(f"The budget must be 1 or more, not {budget}.")
    folder, reads = Path(out).absolute(), strategy_named(strategy).reads
    spec = EmbedderSpec(embedder, DetectorFiles.given(config, checkpoint), model=model, device=device)
    if reads == "detector":
        spec = replace(spec, name="detector")
    reading = read_dataset(Path(query))
    for file, reason in reading.skipped:
        say(f"Left out of the query: {file}: {reason}")
    examples = reading.dataset.with_boxes(reading.dataset.objects)
    if not examples.classes:
        raise TalismanError(f"Every box in {query} is marked difficult or crowd. Give some plain examples.")
    refuse_to_replace(folder / "picks.parquet", folder / "review.html")
    with locked(folder, "run"):
        pool = rows_except(_scan(images, folder), examples.image_ids).sort_by("image_id")
        problem = Problem(pool, [Target(name) for name in examples.classes], examples)
        vectors = None if reads == "nothing" else Vectors(spec, folder / "store")
        options = Options(strategy, budget, caps={"video": per_video} if per_video else {})
        picked = pick(problem, vectors, options, folder / OWN_FOLDER_MARK)
        picks = _with_lasting_paths(picked.picks, folder)
        write_table(folder / "picks.parquet", picks, picked.account.notes())
        write_review(folder / "review.html", "Talisman picks", picks.to_pylist(), picked.examples)
    for line in picked.account.lines():
        say(line)
    return picks
