"""A workspace's report, drawn again only if something that it shows may have changed."""

from contextlib import suppress
from pathlib import Path

from talisman.support.files import digest_file, digest_values, write_text
from talisman.workspace.layout import Workspace


def current_report(workspace: Workspace) -> Path:
    report, stamp = workspace.root / "report.html", workspace.cache / "report-stamp"

    def state() -> str:
        files = [report, workspace.root / "dvc.lock", workspace.root / "params.yaml"]
        return digest_values(Path(__file__).stat().st_mtime_ns, *map(digest_file, files))

    with suppress(FileNotFoundError):
        if workspace.reports_only_on_stages and stamp.read_text() == state():
            return report
    workspace.report()
    write_text(stamp, state())
    return report
