"""Opening a folder or a fleet for the page, and serving it on this machine alone."""

import errno
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn

from talisman.annotations.queries import saved_part
from talisman.mining.findings import SAVED_QUERY
from talisman.mining.journal import Journal
from talisman.mining.origin import Origin
from talisman.search.config import words_by_default
from talisman.search.query import Query
from talisman.support.errors import TalismanError
from talisman.support.files import is_url
from talisman.web.app import build_app
from talisman.web.exploring import Exploring
from talisman.web.pool import Pool
from talisman.web.reviewing import Reviewing

USUAL_PORT = 8765


@contextmanager
def exploring(
    images: str | None,
    out: Path,
    *,
    sidecar: Path | None = None,
    query: Path | None = None,
    texts: Sequence[str] = (),
    targets: Sequence[str] = (),
    words: bool | None = None,
    **options: Any,
) -> Iterator[Exploring]:
    """What is not given is as the folder last had it. `options` are `Miner`'s."""
    out = out.absolute()
    journal, origin = Journal(out), Origin.read(out)
    if not (location := images or origin.images):
        raise TalismanError("Say which images to explore: `talisman explore IMAGES --out DIR`.")
    if not (is_url(location) or Path(location).exists()):
        raise TalismanError(f"There is no folder {location}. Check the path.")
    if (out / "params.yaml").exists():
        raise TalismanError(
            f"{out} is a workspace. Choose another --out, or run `talisman explore` alone in a fleet."
        )
    if sidecar and not sidecar.is_file():
        raise TalismanError(f"There is no file {sidecar}. Check --sidecar.")
    if texts and words is False:
        raise TalismanError("--text needs words. Leave out --no-words.")
    if not (query or texts or journal.file.exists()) and saved_part(out / SAVED_QUERY):
        query = out / SAVED_QUERY  # `mine` has worked here
    asked = Query.read(query, targets, texts) if query or texts or targets else None
    if words is None and not (words_by_default() or (asked and asked.texts)):
        words = False
    options = {**origin.embedding, **{name: value for name, value in options.items() if value}}
    origin = origin.updated(location, options, sidecar=sidecar)
    with journal.only_writer():
        session = Exploring(pool := Pool(origin, out, words, **options), out)
        if asked:
            session.load(asked)
        pool.start()
        try:
            yield session
        finally:
            pool.stop()


def listen(port: int | None) -> socket.socket:
    """On 127.0.0.1. Without a `port`, at the usual one, or any that is free."""
    try:
        listener = socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(0)
        raise TalismanError(
            f"Cannot listen on port {port or USUAL_PORT}: {error.strerror}. Choose another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each reply's body waits 40 ms
    return listener


def server_for(session: Exploring | Reviewing) -> uvicorn.Server:
    """Give its `run` the socket from `listen`."""
    config = uvicorn.Config(
        build_app(session), log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=2
    )
    return uvicorn.Server(config)
