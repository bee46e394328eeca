"""A night of the large fleet, with new images that are real. Every row is a whole command, start-up included."""

import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.large_fleet import large_fleet
from benchmarks.speed.measure import Bench, Row, command
from benchmarks.support import batches

_NEW = 1000


def inbox(bench: Bench) -> Iterator[Row]:
    fleet, stored = large_fleet(bench), f"{bench.stored_images:,}"
    yield Row(f"scan an inbox of {stored} known files", command(fleet, "talisman", "stage", "snapshot"))
    yield Row(f"select 100 from {stored} stored images", command(fleet, "talisman", "stage", "select"))
    for arguments in (["status"], ["why", batches(fleet)[0][0]]):
        yield Row(f"`talisman {arguments[0]}` in that fleet", command(fleet, "talisman", *arguments))


def night(bench: Bench) -> Iterator[Row]:
    fleet = large_fleet(bench)
    new, before, mark = fleet / "inbox/new", len(batches(fleet)), uuid.uuid4().bytes
    new.mkdir(exist_ok=True)
    try:
        for path in map(Path, bench.street_images[:_NEW]):  # bytes after its end make a JPEG new on each run
            (new / path.name).write_bytes(path.read_bytes() + mark)
        alone = command(bench.scratch, "talisman", "embed", new, "--out", "alone", "--words")
        whole = command(fleet, "talisman", "nightly")
    finally:
        shutil.rmtree(new)
    assert f"Embedding {_NEW:,} of" in whole.result and len(batches(fleet)) == before + 1, whole.result
    work = f"a night of {_NEW:,} new and {bench.stored_images:,} stored images"
    yield Row(work, whole, "`embed` of the new ones", alone, f"{whole.seconds / alone.seconds:.2f}x its time")
