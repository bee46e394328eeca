"""A workspace's report: one offline HTML page."""

from pathlib import Path

from talisman.fleet.ledger.transactions import open_ledger
from talisman.reporting.audit import status
from talisman.reporting.pages import write_page
from talisman.reporting.summaries import TARGET_HEADER, target_rows, worse_classes
from talisman.study.report import study_page
from talisman.support.own_files import refuse_to_replace
from talisman.workspace.layout import Workspace


def write_report(workspace: Workspace) -> Path:
    path = workspace.root / "report.html"
    refuse_to_replace(path)
    if not workspace.is_fleet:
        return write_page(path, "study.html", title="Talisman study", **study_page(workspace))
    with open_ledger(workspace.ledger) as ledger:
        models = [model.model_dump() for model in ledger.models()]
    for model in models:
        if "targets" in model["metrics"]:
            model.update(rows=target_rows(model["metrics"]), worse=worse_classes(model["metrics"]))
    return write_page(
        path,
        "fleet.html",
        title="Talisman fleet",
        status=status(workspace),
        models=models,
        header=TARGET_HEADER,
    )
