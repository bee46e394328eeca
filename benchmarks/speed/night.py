"""A night on a large store. The old images are tiny generated files, with the vectors of real ones."""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.speed.embedding import street_images
from benchmarks.speed.measure import Row, Timing, command, isolated, timed
from talisman.datasets.reading import read_dataset
from talisman.datasets.split import draw_query
from talisman.datasets.targets import Target
from talisman.embedding.spec import EmbedderSpec
from talisman.embedding.vectors import SHARD_IMAGES, Vectors
from talisman.files import digest
from tests.support import batches, write_coco

_NEW = 1000


def _age(fleet: Path, real: list[str], start: int, stop: int) -> Timing:
    vectors = Vectors(EmbedderSpec(), fleet / ".talisman/store")
    arrays = vectors.gather({path: path for path in real}, ["boxes", "vectors", "scales", "scene", "count"])

    def fill() -> None:
        for first in range(start, stop, SHARD_IMAGES):
            folder, ids = fleet / "inbox" / str(first), []
            folder.mkdir()
            for number in range(first, min(stop, first + SHARD_IMAGES)):
                content = io.BytesIO()
                Image.frombytes("L", (16, 16), digest(str(number).encode()).encode() * 8).save(
                    content, "JPEG"
                )
                (folder / f"{number}.jpg").write_bytes(content.getvalue())
                ids.append(digest(content.getvalue()))
            vectors.store.write(ids, {name: array[: len(ids)] for name, array in arrays.items()})

    return timed(fill)


def night(data: Path, scratch: Path) -> Iterator[Row]:
    fleet, real = scratch / "fleet", street_images(data)
    (fleet / "inbox").mkdir(parents=True)
    labels = read_dataset(data / "bdd100k/labels/det_20/det_val.json").dataset
    query = write_coco(
        scratch / "query.json", draw_query(labels, [Target.parse("bus@timeofday=night")], 8, seed=0)
    )
    command(fleet, "talisman", "init", ".", "--inbox", "inbox", "--query", query)
    for start, stop in ((0, 20_000), (20_000, 200_000)):
        isolated(_age, fleet, real[-SHARD_IMAGES:], start, stop)
        command(fleet, "dvc", "repro", "embed")
        yield Row(f"select from {stop:,} stored images", command(fleet, "talisman", "stage", "select"))

    (fleet / "inbox/new").mkdir()
    for path in real[:_NEW]:
        shutil.copy(path, fleet / "inbox/new")
    alone = command(scratch, "talisman", "embed", fleet / "inbox/new", "--out", "alone")
    whole = command(fleet, "talisman", "nightly")
    yield Row(
        f"a night of {_NEW:,} new and 200,000 stored images", whole, "`talisman embed` of the new ones", alone
    )
    for arguments in (["--help"], ["status"], ["why", batches(fleet)[0][0]]):
        yield Row(f"`talisman {arguments[0]}` there", command(fleet, "talisman", *arguments))
