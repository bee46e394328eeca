"""A Prefect server on loopback that lives as long as the process that started it."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from talisman.errors import TalismanError
from talisman.tasks.guard import exit_with

HOST = "127.0.0.1"


def keep_prefect_private() -> None:
    """Call before Prefect is imported. Stages print their own lines, and mistakes need no traceback."""
    os.environ.update(PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1")
    os.environ["PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT"] = "false"
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def answers(api_url: str) -> bool:
    try:
        return httpx.get(f"{api_url}/health", trust_env=HOST not in api_url).status_code < 500
    except httpx.TransportError:
        return False


def _claim(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise TalismanError(
            f"Port {port} is taken. If that is a Prefect server, set PREFECT_API_URL=http://{HOST}:{port}/api; "
            "otherwise choose another --port."
        ) from error


@contextmanager
def local_server(log: Path, port: int = 0, private_home: Path | None = None) -> Iterator[str]:
    """Yields the API's URL. With `private_home`, the server has that database, and no UI or scheduler."""
    port = _claim(port)
    url = f"http://{HOST}:{port}/api"
    environment = {**os.environ, "PREFECT_API_URL": url, "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING"}
    if private_home:
        private_home.mkdir(parents=True, exist_ok=True)
        environment.update(PREFECT_HOME=str(private_home), PREFECT__SERVER_EPHEMERAL="1")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        command = [sys.executable, "-P", "-m", __name__, str(port)]
        server = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        while not answers(url):
            if server.poll() is not None:
                raise TalismanError(f"The Prefect server did not start. Its log is {log}.")
            time.sleep(0.2)
        yield url
    finally:
        server.terminate()
        try:
            server.wait(10)
        except subprocess.TimeoutExpired:
            server.kill()


if __name__ == "__main__":
    import uvicorn

    exit_with(psutil.Process().parents()[:1])
    uvicorn.run(
        "prefect.server.api.server:create_app",
        factory=True,
        host=HOST,
        port=int(sys.argv[1]),
        log_level="warning",
    )
