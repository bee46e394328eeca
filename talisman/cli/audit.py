"""Commands that look at a workspace."""

import json
from typing import Annotated

from typer import Argument, Option

from talisman.support.errors import TalismanError


def status(as_json: Annotated[bool, Option("--json", help="For programs.")] = False) -> None:
    """Count images by state, and show each batch's hit rate."""
    from talisman.kinds import open_workspace

    counts = open_workspace().status()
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
    from talisman.kinds import open_workspace

    print("\n".join(open_workspace().why(image)))


def report() -> None:
    """Write the workspace's report, one offline HTML page."""
    from talisman.kinds import open_workspace

    print(f"Report: {open_workspace().report()}")


def doctor() -> None:
    """Check data, classes, ops, device and disk before a long run."""
    from talisman.kinds import open_workspace
    from talisman.workspace.checkup import checkup

    failed = []
    for name, passed, finding in checkup(open_workspace()):
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {finding}", flush=True)
        failed += [name] * (not passed)
    if failed:
        raise TalismanError(f"Fix what failed above: {', '.join(failed)}.")
