"""What a `mine` or `explore` folder was last made from, so that the page and a fleet need not be told again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from talisman.annotations.reading import read_dataset
from talisman.data.tables import Dataset
from talisman.detection.predictions.source import PredictionFiles
from talisman.detection.predictions.table import Predictions
from talisman.media.scan import absolute
from talisman.media.walking import OWN_FOLDER_MARK
from talisman.support.errors import TalismanError
from talisman.support.files import is_url, write_text

_FILE = f"{OWN_FOLDER_MARK}/origin.json"
_MAY_BE_PATHS = ("model", "text_model", "config", "checkpoint")
_DECIDE_VECTORS = ("embedder", "image_size", "regions_kept", "precision", *_MAY_BE_PATHS)


class Origin(BaseModel):
    """Its paths are absolute."""

    format: Literal[1] = 1
    images: str | None = None
    sidecar: str | None = None
    labeled: str | None = None
    predictions: PredictionFiles | None = None
    embedding: dict[str, Any] = {}  # those of `Miner`'s options that decide the vectors

    @classmethod
    def read(cls, out: Path) -> "Origin":
        """Empty if the folder has none."""
        try:
            return cls.model_validate_json((out / _FILE).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise TalismanError(
                f"{out / _FILE} is damaged, or from a newer Talisman. Delete it, or upgrade."
            ) from error

    def updated(self, images: str | Path, options: Mapping[str, Any], **files: str | Path | None) -> "Origin":
        """`files` are the `sidecar` and `labeled`. One that is not given stays, as long as the images do."""
        location = str(images) if is_url(str(images)) else absolute(images)
        embedding = {name: options[name] for name in _DECIDE_VECTORS if options.get(name)}
        for name in embedding.keys() & _MAY_BE_PATHS:  # or else names
            embedding[name] = absolute(given) if Path(given := str(embedding[name])).exists() else given
        paths = {name: absolute(path) for name, path in files.items() if path}
        base = self if location == self.images else Origin()
        return base.model_copy(update={"images": location, "embedding": embedding, **paths})

    def with_predictions(self, given: str | Path | PredictionFiles | None) -> "Origin":
        """If there are none, those before stay."""
        if not given:
            return self
        return self.model_copy(update={"predictions": PredictionFiles.of(given).with_paths(absolute)})

    def read_known(self, pool: pa.Table) -> tuple[Dataset, Predictions | None]:
        """The labelled data and the predictions, for a pool of IMAGES."""
        for path in filter(None, [self.labeled, self.predictions.location if self.predictions else None]):
            if not Path(path).exists():
                raise TalismanError(
                    f"This folder was mined with {path}, which is gone. Put it back, or run `talisman mine` "
                    "again with its new place."
                )
        labeled = read_dataset(self.labeled).dataset if self.labeled else Dataset.empty()
        model = self.predictions.read(pool, [labeled.images], must_match=False) if self.predictions else None
        return labeled, model

    def write(self, out: Path) -> None:
        """In place of the one before."""
        write_text(out / _FILE, self.model_dump_json(indent=2))
