"""Markdown, for Prefect's artifacts and for the terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import Any


def points(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}"


def markdown_text(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(str(value).split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(markdown_text, row))} |" for row in (header, ["---"] * len(header), *rows)
    )
