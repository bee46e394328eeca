"""`talisman inspect`: what a dataset holds, and what is rare in it."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from talisman.annotations.summary import Count, Summary

_SLICES_SHOWN = 20
_SKIPPED_SHOWN = 10
_ENOUGH_TO_STUDY = 20  # images: a seed set and a query use up about this many


def inspect(
    path: Annotated[Path, typer.Argument(help="A label file, or a dataset's folder or zip file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every slice and file.")] = False,
) -> None:
    """Read a dataset, and show its classes and what is rare in it."""
    from talisman.annotations.summary import summarize

    summary = summarize(path)
    if not as_json:
        print("\n".join(map(_printable, _describe(summary))))
        return
    report = asdict(summary)
    report["classes"] = {count.target: count.boxes for count in summary.classes}
    report["skipped"] = [skipped._asdict() for skipped in summary.skipped]
    print(json.dumps(report, indent=2))


def _describe(summary: "Summary") -> list[str]:
    splits = ", ".join(f"{count:,} {split}" for split, count in sorted(summary.splits.items(), reverse=True))
    images = f"{summary.images:,} images" + (f" ({splits})" if splits else "")
    lines = [f"{summary.format}: {images}, {summary.boxes:,} boxes"]
    lines += [f"Note: {note}" for note in summary.notes]
    lines += _table("Classes", summary.classes)
    lines += _table("Rare classes", summary.rare_classes) or ["", "No class is much rarer than the others."]
    slices = [
        count for count in summary.rare_slices if count.images >= _ENOUGH_TO_STUDY
    ] or summary.rare_slices
    lines += _table("Rare slices", slices[:_SLICES_SHOWN])
    if hidden := len(summary.rare_slices) - len(slices[:_SLICES_SHOWN]):
        lines.append(f"... and {hidden:,} more; --json lists them all.")
    if rare := summary.rare_classes + slices:
        lines += [
            "",
            f"Each is a target for `talisman init`, such as: --target {shlex.quote(rare[0].target)}",
        ]
    if summary.skipped:
        lines += ["", "Skipped", *(f"{file}: {reason}" for file, reason in summary.skipped[:_SKIPPED_SHOWN])]
        if len(summary.skipped) > _SKIPPED_SHOWN:
            lines.append(f"... and {len(summary.skipped) - _SKIPPED_SHOWN:,} more; --json lists them all.")
    return lines


def _table(title: str, counts: "list[Count]") -> list[str]:
    if not counts:
        return []
    width = max(len(title), *(len(count.target) for count in counts))
    return [
        "",
        f"{title:<{width}}     images      boxes  test images",
        *(f"{row.target:<{width}}{row.images:>11,}{row.boxes:>11,}{row.test_images:>13,}" for row in counts),
    ]


def _printable(line: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
