"""Connecting to Prefect: the server that the environment names, or one of our own."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from urllib.parse import urlsplit

import httpx

from talisman.flows.server import HOST, answers, local_server
from talisman.support.errors import TalismanError
from talisman.workspace.layout import Workspace


def _server(workspace: Workspace, serving_port: int | None) -> AbstractContextManager[str]:
    named, log = os.environ.get("PREFECT_API_URL", "").rstrip("/"), workspace.cache / "prefect-server.log"
    if named and answers(named):
        return nullcontext(named)
    if named and (serving_port is None or urlsplit(named).hostname not in (HOST, "localhost")):
        raise TalismanError(
            f"No Prefect server answers at {named}. Start it, check that the URL ends in /api, "
            "or unset PREFECT_API_URL."
        )
    if serving_port is None:
        return local_server(log, private_home=workspace.cache / "prefect")
    # Or a round would wait up to ten seconds to start. No one else's server is asked this often.
    os.environ.setdefault("PREFECT_RUNNER_POLL_FREQUENCY", "1")
    return local_server(log, urlsplit(named).port or serving_port)


@contextmanager
def connected(workspace: Workspace, serving_port: int | None = None) -> Iterator[str]:
    """Yields the API's URL. Import Prefect only inside, since it reads its settings then."""
    os.environ.update(PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1")
    os.environ["PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT"] = "false"
    # Stages print their own lines, and mistakes need no traceback.
    for level in ("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "PREFECT_LOGGING_INTERNAL_LEVEL"):
        os.environ.setdefault(level, "CRITICAL")
    with _server(workspace, serving_port) as url:
        os.environ["PREFECT_API_URL"] = url
        try:
            yield url
        except TalismanError:
            raise
        except Exception as error:  # Prefect wraps a lost connection in several kinds
            if isinstance(error, httpx.HTTPError) or not answers(url):
                raise TalismanError(
                    f"The Prefect server at {url} went away or refused a request ({str(error)[:200]}). Check "
                    "it, and any key that it needs. Finished work is kept; run again to continue."
                ) from error
            raise
        finally:
            _send_what_is_queued()


def _send_what_is_queued() -> None:
    """Left to the interpreter's exit, this would wait for a server that has stopped."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=10)
