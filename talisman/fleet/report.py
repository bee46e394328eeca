"""A fleet's report, and short summaries of its batches and models."""

from collections import Counter
from pathlib import Path
from typing import Any

from talisman.data.targets import Target, hits
from talisman.fleet.layout import FleetLayout
from talisman.fleet.ledger.rows import Batch, Model
from talisman.fleet.ledger.tables import boxes_by_image, labeled_dataset
from talisman.fleet.ledger.transactions import Ledger, open_ledger
from talisman.fleet.steps import as_targets
from talisman.media.drawing import FOUND, MATCH, MISS, picture
from talisman.reporting.pages import box_of, write_page
from talisman.reporting.summaries import markdown_table, markdown_text, points
from talisman.support.progress import counted

_PICTURED_BATCHES, _PICTURED_PICKS, _PICTURE_SIDE = 7, 16, 160
_OUTCOMES = {  # caption, style and the box's colour
    "hit": ("hit", "good", FOUND),
    "accepted": ("accepted", "good", MATCH),
    "pending": ("pending", "", MATCH),
    "labeled": ("no target", "bad", MISS),
    "empty": ("empty", "bad", MISS),
    "rejected": ("rejected", "bad", MISS),
}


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
    metrics, beside = model.metrics, ", with its config beside it" * bool(model.config)
    heading = f"New model: {model.folder or model.path}{beside}."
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


def _galleries(workspace: FleetLayout, ledger: Ledger) -> list[dict[str, Any]]:
    """The first picks of the newest batches, each with what became of it. A hit has its annotator's box."""
    images, states, regions = ledger.images(), ledger.states(), ledger.accepted()
    returned, galleries = labeled_dataset(ledger), []
    for batch in ledger.batches()[::-1][:_PICTURED_BATCHES]:
        targets = [Target.parse(name) for name in batch.targets]
        found, cards = boxes_by_image(hits(as_targets(workspace, returned, targets), targets).boxes), []
        for pick in ledger.picks(batch.id)[:_PICTURED_PICKS]:
            image_id, image = pick.image_id, images[pick.image_id]
            outcome = "hit" if image_id in found else "accepted" if image_id in regions else states[image_id]
            box = (
                box_of(found[image_id][0])
                if image_id in found
                else regions.get(image_id) or box_of(dict(pick))
            )
            caption, style, colour = _OUTCOMES[outcome]
            drawn = picture(str(ledger.copy_of(image)), box, colour, _PICTURE_SIDE, zoom=True)
            cards.append(
                {"picture": drawn, "source": pick.source or image.path, "caption": caption, "style": style}
            )
        galleries.append({"batch": batch, "cards": cards})
    return galleries


def _hit_rates(nights: list[dict[str, Any]]) -> dict[str, str] | None:
    """A plot, once something has been said of a pick. `nights` are the status's batches, with their yeses."""
    from talisman.reporting.plots import curves

    counts = {
        "of the labelled picks": [(each["hits"], each["labeled"] + each["empty"]) for each in nights],
        "with yes and no from review": [
            (each["hits"] + each["accepted"], each["size"] - each["pending"] + each["accepted"])
            for each in nights
        ],
    }
    lines = {
        name: [[{"rate": 100 * found / judged if judged else None} for found, judged in pairs]]
        for name, pairs in counts.items()
        if any(judged for _, judged in pairs)
    }
    if not lines:
        return None
    return curves(
        lines,
        "Hit rate over the nights, %",
        "batch",
        lambda rows: range(1, len(rows) + 1),
        lambda rows: [row["rate"] for row in rows],
        y_limits=(-3, 103),
    )


def write_report(workspace: FleetLayout) -> Path:
    """Write `report.html`: the hit rate over the nights, pictures of picks, and each model's scores."""
    status = workspace.status()
    with open_ledger(workspace.ledger) as ledger:
        models, galleries = [model.model_dump() for model in ledger.models()], _galleries(workspace, ledger)
        yeses = ledger.accepted()
        accepted = Counter(pick.batch for pick in ledger.picks() if pick.image_id in yeses)
    nights = [{**batch, "accepted": accepted[batch["id"]]} for batch in status["batches"]]
    for model in models:
        if "targets" in model["metrics"]:
            model.update(rows=target_rows(model["metrics"]), worse=worse_classes(model["metrics"]))
    return write_page(
        workspace.root / "report.html",
        "fleet.html",
        title="Talisman fleet",
        status=status,
        nights=nights,
        plot=_hit_rates(nights),
        galleries=galleries,
        models=models,
        header=TARGET_HEADER,
    )
