"""A selection's account of itself: what it passed over, and why it picked fewer than it was asked for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from talisman.support.parquet import read_notes
from talisman.support.progress import counted

if TYPE_CHECKING:
    from talisman.search.matching import Matches

TOO_UNLIKE = "less like the query than `select.min_similarity`"
_MOST_SKIPS_KEPT = 20_000


@dataclass(frozen=True)
class Account:
    """It is stored in the metadata of `picks.parquet`."""

    candidates: int = 0
    budget: int = 0
    picked: int = 0
    passed_over: dict[str, int] = field(default_factory=dict)  # reason -> how many images
    skips: dict[str, list[str]] = field(default_factory=dict)  # image id -> its reason, and the detail
    unmatched: list[str] = field(default_factory=list)  # targets none of whose examples has a look-alike
    remarks: list[str] = field(default_factory=list)  # on what each target's match rests on

    @classmethod
    def of(
        cls,
        candidates: int,
        budget: int,
        picked: int,
        skips: Mapping[str, Any],
        too_unlike: int,
        matches: Sequence["Matches"],
    ) -> "Account":
        counts = Counter(reason for reason, _ in skips.values()) + Counter({TOO_UNLIKE: too_unlike})
        kept = {image_id: list(skip) for image_id, skip in islice(skips.items(), _MOST_SKIPS_KEPT)}
        examples = [example for each in matches for example in each.examples]
        matched = {example["target"] for example in examples if not example.get("matches_nothing")}
        unmatched = sorted({example["target"] for example in examples} - matched)
        return cls(
            candidates,
            budget,
            picked,
            dict(counts),
            kept,
            unmatched,
            [each.remark for each in matches if each.remark],
        )

    @classmethod
    def read(cls, picks_file: Path) -> "Account":
        return cls(**(read_notes(picks_file) or {}))

    def notes(self) -> dict[str, Any]:
        return asdict(self)

    def lines(self) -> list[str]:
        """For the terminal."""
        lines = self.remarks + [
            f"Nothing in the pool resembles the examples of {target}" for target in self.unmatched
        ]
        unreadable = (detail for reason, detail in self.skips.values() if reason == "unreadable")
        lines += [f"Set aside {detail}" for detail in islice(unreadable, 20)]
        if self.passed_over:
            lines.append(f"Passed over: {counted(self.passed_over)}")
        if self.picked < self.budget:
            lines.append(f"Picked {self.picked} of the {self.budget} asked for: {self.shortfall()}")
        return lines

    def shortfall(self) -> str:
        """Why there are no more picks."""
        if not self.passed_over:
            return "no candidate is left"
        return f"of {self.candidates:,} candidates, it passed over {counted(self.passed_over)}"

    def explain(self, image_id: str) -> str:
        """Why a candidate was not picked."""
        if image_id in self.skips:
            return "passed over ({}): {}".format(*self.skips[image_id])
        if self.picked < self.budget and TOO_UNLIKE in self.passed_over:
            return f"passed over as {TOO_UNLIKE}"
        return "a candidate, but it ranked below the picks"
