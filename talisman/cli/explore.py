"""`talisman explore`."""

import os
import sys
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from talisman.cli.mine import Device
from talisman.support.errors import TalismanError


def explore(
    images: Annotated[
        str | None, Argument(help="A folder or s3:// URL of images and clips. Leave it out in a fleet.")
    ] = None,
    out: Annotated[Path | None, Option(help="Where answers, vectors and exports go.")] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="By default 8765, or any that is free.")
    ] = None,
    query: Annotated[Path | None, Option(help="Start from a label file, crops or a saved query.")] = None,
    text: Annotated[list[str] | None, Option(help="Start from these words.")] = None,
    target: Annotated[list[str] | None, Option(help="Only these classes of the query.")] = None,
    sidecar: Annotated[Path | None, Option(help="A CSV or Parquet table of attributes to filter by.")] = None,
    words: Annotated[bool | None, Option(help="Search by words too: a download of 1.5 GB, once.")] = None,
    model: Annotated[
        str | None, Option(help="Another timm model, or a folder with one, in place of DINOv2.")
    ] = None,
    device: Device = "auto",
    browser: Annotated[bool, Option(help="Open the page, if there is a desktop.")] = True,
) -> None:
    """Search images in a live page, or review a fleet's batches there."""
    from talisman.kinds import open_fleet
    from talisman.web import serving
    from talisman.web.exploring import Exploring
    from talisman.web.reviewing import Reviewing

    if images and not out:
        raise TalismanError("Say where the answers and vectors go, with --out DIR.")
    with ExitStack() as stack:
        listener = stack.enter_context(serving.listen(port))
        session: Exploring | Reviewing
        if not images and ((folder := out or Path()) / "params.yaml").exists():
            if query or text or target or sidecar:
                raise TalismanError(
                    "A fleet's query and sidecar are in its params.yaml. Leave those options out."
                )
            (session := Reviewing(open_fleet(folder))).state(None)  # a ledger in trouble is named here
        else:
            asked: dict[str, Any] = {
                "query": query,
                "texts": text or [],
                "targets": target or [],
                "words": words,
            }
            session = stack.enter_context(
                serving.exploring(images, out or Path(), sidecar=sidecar, model=model, device=device, **asked)
            )
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        print(f"The page is at {address}\nEvery answer is saved at once. Stop with Ctrl-C.", flush=True)
        if browser and sys.stdout.isatty() and _has_desktop():
            webbrowser.open(address)
        with suppress(KeyboardInterrupt):
            serving.server_for(session).run([listener])
    # A thread may be inside the model or a download, which cannot be interrupted. All writes are atomic.
    os._exit(0)


def _has_desktop() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or any(name in os.environ for name in ("DISPLAY", "WAYLAND_DISPLAY"))
