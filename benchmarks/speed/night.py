"""A fleet with a large store. Its old images are tiny generated files, stored with the vectors of real ones."""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.speed.measure import Bench, Row, command, isolated
from talisman.annotations.reading import read_dataset
from talisman.data.split import draw_query
from talisman.data.targets import Target
from talisman.embedding.embeddings import SHARD_IMAGES, Embeddings
from talisman.embedding.spec import EmbeddingSpec
from talisman.media.images import IMAGE_SUFFIXES
from talisman.media.scan import list_files, scan_images
from talisman.support.files import digest
from tests.support import batches, write_coco

_NEW = 1000


def tiny_jpeg(number: int) -> bytes:
    """32 x 32 pixels of noise, different for each number."""
    content, noise = io.BytesIO(), b"".join(digest(f"{number} {part}".encode()).encode() for part in range(8))
    Image.frombytes("L", (16, 16), noise).resize((32, 32)).save(content, "JPEG")
    return content.getvalue()


def _add_old_images(bench: Bench, fleet: Path, start: int, stop: int) -> None:
    real = scan_images(
        list_files(bench.data / "bdd100k/images/100k/val", IMAGE_SUFFIXES)[:SHARD_IMAGES]
    ).images
    columns = ["boxes", "vectors", "scales", "scene", "count"]
    vectors = Embeddings(EmbeddingSpec(), fleet / ".talisman/store")
    arrays = vectors.read(real, columns).columns()
    for first in range(start, stop, SHARD_IMAGES):
        (folder := fleet / "inbox" / str(first)).mkdir()
        contents = [tiny_jpeg(number) for number in range(first, min(stop, first + SHARD_IMAGES))]
        for number, content in enumerate(contents):
            (folder / f"{number}.jpg").write_bytes(content)
        vectors.store.write(
            list(map(digest, contents)), {name: arrays[name][: len(contents)] for name in columns}
        )


def night(bench: Bench) -> Iterator[Row]:
    fleet = bench.scratch / "fleet"
    (fleet / "inbox").mkdir(parents=True)
    labels = read_dataset(bench.data / "bdd100k/labels/det_20/det_val.json").dataset
    query = draw_query(labels, [Target.parse("pedestrian@timeofday=night")], 10, seed=0)
    command(
        fleet, "talisman", "init", ".", "--inbox", "inbox", "--query", write_coco(fleet / "query.json", query)
    )
    for start, stop in ((0, 20_000), (20_000, 200_000)):
        isolated(_add_old_images, bench, fleet, start, stop)
        command(fleet, "talisman", "nightly")
        yield Row(f"scan an inbox of {stop:,} known images", command(fleet, "talisman", "stage", "snapshot"))
        yield Row(f"select 100 from {stop:,} stored images", command(fleet, "talisman", "stage", "select"))

    (fleet / "inbox/new").mkdir()
    for path in bench.street_images[:_NEW]:
        shutil.copy(path, fleet / "inbox/new")
    alone = command(bench.scratch, "talisman", "embed", fleet / "inbox/new", "--out", "alone")
    whole = command(fleet, "talisman", "nightly")
    assert f"Embedding {_NEW:,} of" in whole.result and len(batches(fleet)) == 3, whole.result
    note = f"{whole.seconds / alone.seconds:.2f}x its time"
    yield Row(
        f"a night of {_NEW:,} new and 200,000 stored images", whole, "`embed` of the new ones", alone, note
    )
    for arguments in (["--help"], ["status"], ["why", batches(fleet)[0][0]]):
        yield Row(f"`talisman {arguments[0]}` in that fleet", command(fleet, "talisman", *arguments))
