"""Everything a search may know beyond the pool's pixels. There is no place in it for the pool's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from talisman.annotations.queries import read_query, write_query
from talisman.annotations.reading import read_dataset
from talisman.data.split import draw_query
from talisman.data.tables import IMAGES, Dataset, among
from talisman.data.targets import Target, assume_slices, hits
from talisman.detection.files import DetectorFiles
from talisman.detection.predictions.table import Predictions
from talisman.support.errors import TalismanError
from talisman.support.progress import say

# The labelled set of a fleet can be huge, and more of it than this teaches selection nothing new.
_MOST_LABELED = 2000
MOST_EXAMPLES = 300
DRAWN_EXAMPLES = 30


@dataclass(frozen=True)
class Query:
    """What to look for, and what is known already. The tables are IMAGES."""

    targets: Sequence[Target]
    examples: Dataset = field(
        default_factory=Dataset.empty
    )  # its boxes; one that fills its picture is a crop
    labeled: Dataset = field(default_factory=Dataset.empty)
    rejected: pa.Table = field(default_factory=IMAGES.empty_table)  # picks that a person turned down
    pending: pa.Table = field(default_factory=IMAGES.empty_table)  # picks that are out for labelling
    held_out: pa.Table = field(default_factory=IMAGES.empty_table)  # what models are scored on
    confirmed: Sequence[str] = ()  # images of `examples` that were not given, but picked and found to be hits
    served: Sequence[str] = ()  # the targets of earlier picks, oldest first
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by target: words that a person typed
    accepted: Dataset = field(
        default_factory=Dataset.empty
    )  # picks that a person said yes to, each with a box
    corrected: Sequence[str] = ()  # those of `accepted` whose box the person drew
    model: Predictions | DetectorFiles | None = None  # the one that the picks are to improve

    @classmethod
    def read(
        cls,
        path: str | Path | None,
        targets: str | Sequence[str] | None = None,
        texts: str | Sequence[str] | None = None,
        labeled_path: str | Path | None = None,
    ) -> "Query":
        """From a label file, a folder of crops or a saved query; from words; or from `targets` in labelled data.

        Without `targets`, each class of the file is one, or with no file each of the `texts`.
        """
        labeled = read_dataset(labeled_path).dataset if labeled_path else Dataset.empty()
        examples, saved_targets, saved_texts = Dataset.empty(), list[str](), dict[str, list[str]]()
        if path:
            reading, saved_targets, saved_texts = read_query(Path(path))
            for file, reason in reading.skipped:
                say(f"Left out of the query: {file}: {reason}")
            examples = reading.dataset.with_boxes(reading.dataset.objects)
            if len(examples) and not examples.classes:
                raise TalismanError(
                    f"Every box in {path} is marked difficult or crowd. Give some plain examples."
                )
        wanted = [Target.parse(name) for name in listed(targets) or saved_targets] or [
            Target(name) for name in examples.classes
        ]
        wanted, words = with_words(wanted, listed(texts), saved_texts)
        if not wanted:
            raise TalismanError("Say what to look for, with --query, --text, or --target and --labeled.")
        examples = assume_slices(examples, wanted)
        for target in (each for each in wanted if not each.objects(examples).num_rows):
            if count := min(DRAWN_EXAMPLES, target.objects(labeled).num_rows):
                examples = examples.joined(draw_query(labeled, [target], count, seed=0))
            elif str(target) not in words or (targets and len(examples)):
                target.check(examples.updated(labeled))
                raise TalismanError(
                    f"There is no example of {target}. Check --target, or describe it with --text."
                )
        return cls(wanted, examples, labeled, texts=words)

    def save(self, folder: str | Path) -> None:
        """As a folder that `read` takes. Accepted picks become examples."""
        examples = self.examples.joined(assume_slices(self.accepted, self.targets))
        wanted = examples.boxes.filter(
            among(examples.boxes["label"], [target.label for target in self.targets])
        )
        names = [str(target) for target in self.targets]
        write_query(Path(folder), examples.only(wanted["image_id"]).with_boxes(wanted), names, self.texts)

    def describe(self) -> str:
        """What is being looked for, in a line."""
        parts = []
        for target in self.targets:
            count = target.objects(self.examples).num_rows
            evidence = [f"{count} example{'s' * (count != 1)}"] * bool(count)
            evidence += [
                f'"{text}"' if text != target.label else "by words"
                for text in self.texts.get(str(target), ())
            ]
            parts.append(f"{target} ({', '.join(evidence)})")
        return f"Looking for {', '.join(parts)}"

    def with_hits(self, picked: Dataset) -> "Query":
        """The targets among those labelled picks join the examples."""
        found = hits(picked, self.targets)
        return replace(
            self, examples=self.examples.updated(found), confirmed=[*self.confirmed, *found.image_ids]
        )

    def known_images(self) -> pa.Table:
        """The images that are labelled, or were picked before. None of them is a candidate."""
        return pa.concat_tables(
            [self.labeled.images, self.examples.images, self.pending, self.rejected, self.accepted.images]
        )

    def labeled_sample(self) -> Dataset:
        """Image ids are hashes, so the smallest are a fair sample, and a stable one as the set grows."""
        return self.labeled.only(sorted(self.labeled.image_ids)[:_MOST_LABELED])

    def given(self) -> Dataset:
        """The examples without the confirmed hits, which soon outnumber them and would let the target drift."""
        return self.examples.without(self.confirmed)

    def labeled_objects(self, target: Target) -> Dataset:
        """Objects of the target's class in the labelled images, in its slice or not."""
        others = self.labeled.without(self.given().image_ids)
        return others.with_boxes(Target(target.label).objects(others).sort_by("image_id")[:MOST_EXAMPLES])

    def examples_of(self, target: Target) -> list[dict[str, Any]]:
        """Rows of BOXES, each with its image's `path` and its `target`."""
        paths, boxes = self.examples.paths, target.objects(self.examples).to_pylist()
        return [{**box, "path": paths[box["image_id"]], "target": str(target)} for box in boxes]


def with_words(
    targets: Sequence[Target], texts: Sequence[str], saved: Mapping[str, Sequence[str]]
) -> tuple[list[Target], dict[str, list[str]]]:
    """The targets, and each one's words. Texts describe the targets, or are the targets if there is none."""
    typed = list(dict.fromkeys(" ".join(text.split()) for text in texts))
    if "" in typed:
        raise TalismanError('--text is empty. Write what to look for, such as "a bus at night".')
    if not targets:
        return [Target(text) for text in typed], {str(Target(text)): [text] for text in typed}
    words = {}
    own = {target.label for target in targets}.intersection(typed)  # texts that are targets themselves
    for target in targets:
        naming_it = [
            text for text in typed if (text == target.label if text in own else target.is_named_in(text))
        ]
        naming_none = [text for text in typed if not any(each.is_named_in(text) for each in targets)]
        words[str(target)] = naming_it or naming_none or list(saved.get(str(target), ()))
    return list(dict.fromkeys(targets)), {name: each for name, each in words.items() if each}


def listed(given: str | Sequence[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    return [given] if isinstance(given, str) else list(given or ())
