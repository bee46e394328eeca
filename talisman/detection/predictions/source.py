"""Where a model's predictions are, with what their files do not say: `--predictions` and its options."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa

from talisman.detection.predictions.table import Predictions
from talisman.support.errors import TalismanError
from talisman.support.progress import say
from talisman.support.sections import Section

_CLASS_FILES = (".yaml", ".yml", ".txt", ".names", ".json")


class PredictionFiles(Section):
    """A fleet's `predictions`. The comments in its template say what each setting does."""

    location: str | None = None
    classes: list[str] | str | None = None  # names, or a file of them
    first_class_id: Literal[0, 1] | None = None
    annotations: str | None = None
    all_run: bool = False

    @classmethod
    def from_options(
        cls,
        location: Path | None,
        classes: str | None = None,
        first_class_id: int | None = None,
        annotations: Path | None = None,
        all_run: bool = False,
    ) -> Self | None:
        """From the command line, where `classes` is a file or names with commas between."""
        if not location:
            if classes or first_class_id is not None or annotations or all_run:
                raise TalismanError(
                    "--classes, --first-class-id, --annotations and --all-run describe --predictions. Give that too."
                )
            return None
        is_listed = classes and not classes.lower().endswith(_CLASS_FILES)
        return cls.checked(
            {
                "location": str(location),
                "classes": str(classes).split(",") if is_listed else classes,
                "first_class_id": first_class_id,
                "annotations": annotations and str(annotations),
                "all_run": all_run,
            }
        )

    @classmethod
    def of(cls, given: "str | Path | Self") -> Self:
        """From Python, where a path alone will do."""
        return given if isinstance(given, cls) else cls(location=str(given))

    def paths(self) -> dict[str, str]:
        """The settings that name a file or folder."""
        return {name: value for name, value in self if isinstance(value, str)}

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return self.model_copy(update={name: change(path) for name, path in self.paths().items()})

    def read(
        self, candidates: pa.Table, others: Sequence[pa.Table] = (), must_match: bool = True
    ) -> Predictions:
        """For tables of IMAGES. `all_run` holds for each table of which the files name any image.

        Without `must_match`, files that name none of the images are merely out of date.
        """
        from talisman.detection.predictions.reading import read_predictions

        reading = read_predictions(
            Path(str(self.location)),
            pa.concat_tables([*others, candidates]),
            classes=Path(self.classes) if isinstance(self.classes, str) else self.classes,
            first_class_id=self.first_class_id,
            annotations=Path(self.annotations) if self.annotations else None,
            must_match=must_match,
        )
        seen, groups = reading.seen, [set(table["image_id"].to_pylist()) for table in (candidates, *others)]
        if self.all_run:
            seen = seen.union(*(group for group in groups if group & seen))
        say(f"Read {reading.detections.num_rows:,} boxes for {len(seen):,} images ({reading.format})")
        for note in reading.notes:
            say(f"  {note}")
        if unknown := len(groups[0] - seen):
            advice = (
                "" if self.all_run else " If it was, and found nothing, say so with `all_run` (--all-run)."
            )
            say(f"The model is not known to have been run on {unknown:,} images.{advice}")
        return Predictions(reading.detections, seen, reading.classes)
