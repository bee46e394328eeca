"""A Prefect server on loopback that lives as long as the process that started it, and is restarted if it dies."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from talisman.support.errors import TalismanError
from talisman.support.memory import collect_garbage_seldom
from talisman.workspace.guard import exit_with

HOST = "127.0.0.1"


def answers(api_url: str) -> bool:
    try:
        reply = httpx.get(f"{api_url}/health", trust_env=HOST not in api_url)
    except (httpx.TransportError, httpx.InvalidURL):
        return False
    return reply.text == "true" or reply.status_code in (401, 403)  # Prefect Cloud wants a key even for this


def _listens(port: int) -> bool:
    """Far cheaper than `answers`, which would slow the server that it waits for."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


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
    log.write_bytes(b"")

    def start() -> subprocess.Popen[bytes]:
        with log.open("a") as output:
            command = [sys.executable, "-P", "-m", __name__, str(port)]
            return subprocess.Popen(
                command, env=environment, stdout=output, stderr=output, start_new_session=True
            )

    server, finished = start(), threading.Event()

    def keep_alive() -> None:
        nonlocal server
        while not finished.wait(1):
            if server.poll() is not None:
                server = start()

    keeper = threading.Thread(target=keep_alive, daemon=True)
    try:
        while not (_listens(port) and answers(url)):
            if server.poll() is not None:
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise TalismanError(f"The Prefect server did not start ({last_line}). Its log is {log}.")
            time.sleep(0.1)
        keeper.start()
        yield url
    finally:
        finished.set()
        if keeper.is_alive():
            keeper.join()
        server.terminate()
        try:
            server.wait(10)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


if __name__ == "__main__":
    import uvicorn

    collect_garbage_seldom()
    exit_with(psutil.Process().parents()[:1])
    uvicorn.run(
        "prefect.server.api.server:create_app",
        factory=True,
        host=HOST,
        port=int(sys.argv[1]),
        log_level="warning",
    )
