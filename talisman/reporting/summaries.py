"""Short Markdown summaries, for Prefect's artifacts and for the terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from talisman.fleet.ledger.rows import Batch, Model
from talisman.search.account import counted
from talisman.support.files import read_json
from talisman.workspace.layout import Workspace


def points(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}"


def _text(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(str(value).split()))


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return "\n".join(f"| {' | '.join(map(_text, row))} |" for row in (header, ["---"] * len(header), *rows))


def round_summary(workspace: Workspace, number: int) -> str:
    rows = []
    for step in workspace.steps(number):
        metrics = read_json(workspace.run(step) / "metrics.json")
        picked = [metrics["target_images_picked"], metrics["target_objects_picked"]]
        rows.append(
            [
                step.seed,
                step.strategy or "seed set",
                *picked,
                points(metrics["target_ap"]),
                points(metrics["map"]),
            ]
        )
    header = ["seed", "strategy", "target images picked", "target objects picked", "target AP", "mAP"]
    return f"## Round {number}\n\n{_table(header, rows)}\n"


def batch_summary(workspace: Workspace, batch: Batch) -> str:
    unmatched = [example["path"] for example in batch.examples if example["matches_nothing"]]
    rows: list[list[Any]] = [
        ["picked", f"{batch.size} of {batch.candidates:,}"],
        ["passed over", counted(batch.passed_over) or "none"],
        ["targets", ", ".join(batch.targets)],
        ["examples that match nothing", ", ".join(unmatched) or "none"],
        ["review page", workspace.root / "batches" / batch.id / "review.html"],
    ]
    return f"{_table(['batch', batch.id], rows)}\n"


TARGET_HEADER = ["target", "AP before", "AP after", "change, 95% interval", "test objects", "test images"]


def target_rows(metrics: dict[str, Any]) -> list[list[Any]]:
    return [
        [
            name,
            points(each["ap_before"]),
            points(each["ap"]),
            " to ".join(map(points, each["change_interval"] or [None])),
            each["test_objects"],
            each["test_images"],
        ]
        for name, each in metrics["targets"].items()
    ]


def worse_classes(metrics: dict[str, Any]) -> str:
    entries = ((name, metrics["classes"][name]) for name in metrics["classes_worse"])
    described = (
        f"{name} ({points(each['ap_before'])} to {points(each['ap'])}, {each['test_objects']} objects)"
        for name, each in entries
    )
    return ", ".join(described) or "none"


def model_summary(model: Model) -> str:
    metrics, heading = model.metrics, f"New model: {model.path}, with its config beside it."
    if not model.adopted:
        heading += (
            " It is clearly worse on the holdout, so it is kept but not adopted: the last one stays in use."
        )
    if "targets" not in metrics:
        return f"{heading}\n\nIt is not scored, because there is no `holdout`.\n"
    return (
        f"{heading}\n\n{_table(TARGET_HEADER, target_rows(metrics))}\n\n"
        f"mAP went from {points(metrics['map_before'])} to {points(metrics['map'])}. "
        f"Classes that got worse: {_text(worse_classes(metrics))}.\n"
    )
