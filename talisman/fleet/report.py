"""A fleet's report, and short summaries of its batches and models."""

from pathlib import Path
from typing import Any

from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.rows import Batch, Model
from talisman.fleet.ledger.transactions import open_ledger
from talisman.reporting.summaries import markdown_table, markdown_text, points
from talisman.support.progress import counted


def batch_summary(workspace: FleetLayout, batch: Batch) -> str:
    unmatched = [example["path"] for example in batch.examples if example["matches_nothing"]]
    rows: list[list[Any]] = [
        ["picked", f"{batch.size} of {batch.candidates:,}"],
        ["passed over", counted(batch.passed_over) or "none"],
        ["targets", ", ".join(batch.targets)],
        ["examples that match nothing", ", ".join(unmatched) or "none"],
        ["review page", workspace.root / "batches" / batch.id / "review.html"],
    ]
    return f"{markdown_table(['batch', batch.id], rows)}\n"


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
        f"{heading}\n\n{markdown_table(TARGET_HEADER, target_rows(metrics))}\n\n"
        f"mAP went from {points(metrics['map_before'])} to {points(metrics['map'])}. "
        f"Classes that got worse: {markdown_text(worse_classes(metrics))}.\n"
    )


def write_report(workspace: FleetLayout) -> Path:
    from talisman.reporting.pages import write_page

    path = workspace.root / "report.html"
    with open_ledger(workspace.ledger) as ledger:
        models = [model.model_dump() for model in ledger.models()]
    for model in models:
        if "targets" in model["metrics"]:
            model.update(rows=target_rows(model["metrics"]), worse=worse_classes(model["metrics"]))
    return write_page(
        path,
        "fleet.html",
        title="Talisman fleet",
        status=workspace.status(),
        models=models,
        header=TARGET_HEADER,
    )
