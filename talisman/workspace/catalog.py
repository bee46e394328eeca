"""A workspace's tables. They hold no paths, so moving the images or the workspace changes no hash."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from talisman.data.tables import IMAGES, Dataset
from talisman.media.scan import Skipped
from talisman.support.errors import TalismanError
from talisman.support.parquet import read_table, write_table
from talisman.workspace.layout import Workspace


class Catalog:
    """Knows where each image is now, and gives stored tables their paths back."""

    def __init__(self, workspace: Workspace) -> None:
        self._folder, self._left_out = workspace.cache / "locations", workspace.cache / "left-out.parquet"

    def remember(self, source: str, image_ids: Iterable[str], paths: Iterable[str]) -> None:
        """Record where the images of one source are now."""
        write_table(
            self._folder / f"{source}.parquet", pa.table({"image_id": image_ids, "path": paths}, _LOCATIONS)
        )

    def remember_left_out(self, images: Mapping[str, pa.Table], unreadable: Sequence[Skipped]) -> None:
        """Record which of the inbox's files are no candidates. `images` are by reason."""
        rows = [(None, file, f"set aside: {reason}") for file, reason in unreadable]
        tables = [
            pa.Table.from_pylist([dict(zip(_LEFT_OUT.names, row, strict=True)) for row in rows], _LEFT_OUT)
        ]
        for reason, table in images.items():
            tables.append(
                pa.table([table["image_id"], table["path"], pa.repeat(reason, len(table))], schema=_LEFT_OUT)
            )
        write_table(self._left_out, pa.concat_tables(tables))

    def left_out(self) -> pa.Table:
        """`image_id` (null for a file that could not be read), `path` and `reason`, as of the last scan."""
        return read_table(self._left_out) if self._left_out.exists() else _LEFT_OUT.empty_table()

    @cached_property
    def _locations(self) -> pa.Table:
        sources = sorted(self._folder.glob("*.parquet"))
        if not sources:
            raise TalismanError(
                "This copy of the workspace has not found its images yet. Run `dvc repro fingerprint`."
            )
        return pa.concat_tables(map(read_table, sources)).combine_chunks()

    def read_images(self, path: Path) -> pa.Table:
        """An image that is nowhere to be found gets a path that says so."""
        images = read_table(path)
        rows = pc.index_in(images["image_id"], self._locations["image_id"])
        lost = pc.binary_join_element_wise("(no file has the id ", images["image_id"], ")", "")
        return images.add_column(1, "path", pc.coalesce(self._locations["path"].take(rows), lost)).cast(
            IMAGES
        )

    def read(self, folder: Path) -> Dataset:
        return Dataset(self.read_images(folder / "images.parquet"), read_table(folder / "boxes.parquet"))


_LOCATIONS = pa.schema([("image_id", pa.string()), ("path", pa.string())])
_LEFT_OUT = _LOCATIONS.append(pa.field("reason", pa.string()))


def write_images(path: Path, images: pa.Table) -> None:
    """Sorted and without paths, so that the same images give the same file anywhere."""
    write_table(path, images.drop_columns("path").sort_by("image_id"))


def write_dataset(folder: Path, dataset: Dataset) -> None:
    write_images(folder / "images.parquet", dataset.images)
    write_table(folder / "boxes.parquet", dataset.boxes.sort_by("image_id"))


def is_stored_as(folder: Path, dataset: Dataset) -> bool:
    """Whether `write_dataset` left just these boxes there. True too if it is yet to be pulled or run."""
    return not (file := folder / "boxes.parquet").exists() or read_table(file) == dataset.boxes.sort_by(
        "image_id"
    )
