"""Commands that look at a workspace."""

import json
from typing import Annotated

from typer import Argument, Option

from talisman.support.errors import TalismanError


def status(as_json: Annotated[bool, Option("--json", help="For programs.")] = False) -> None:
    """Count images by state, and show each batch's hit rate."""
    from talisman.reporting import audit
    from talisman.workspace.layout import Workspace

    counts = audit.status(Workspace.at())
    if as_json:
        print(json.dumps(counts, indent=2))
        return
    batches = counts.pop("batches")
    print(", ".join(f"{state} {count:,}" for state, count in counts.items()))
    for batch in batches:
        judged = batch["labeled"] + batch["empty"]
        rate = (
            f"{batch['hits']} hits in {judged} back ({batch['hit_rate']:.0%})" if judged else "none back yet"
        )
        print(
            f"{batch['id']}: {batch['size']} images, {rate}"
            + f", {batch['rejected']} rejected" * bool(batch["rejected"])
        )


def why(image: Annotated[str, Argument(help="An image's file, name or id.")]) -> None:
    """Say when and why an image was picked, and what became of it; or why it was not."""
    from talisman.reporting import audit
    from talisman.workspace.layout import Workspace

    print("\n".join(audit.why(Workspace.at(), image)))


def report() -> None:
    """Write the workspace's report, one offline HTML page."""
    from talisman.reporting.report import write_report
    from talisman.workspace.layout import Workspace

    print(f"Report: {write_report(Workspace.at())}")


def doctor() -> None:
    """Check data, classes, ops, device and disk before a long run."""
    from talisman.workspace.checkup import checkup
    from talisman.workspace.layout import Workspace

    failed = []
    for name, passed, finding in checkup(Workspace.at()):
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {finding}", flush=True)
        failed += [name] * (not passed)
    if failed:
        raise TalismanError(f"Fix what failed above: {', '.join(failed)}.")
