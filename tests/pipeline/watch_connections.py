"""Imported at start-up by every Python process of a test's environment: logs each host it looks up or calls."""

import os
import sys
from pathlib import Path


def log_host(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host = os.fsdecode(arguments[0])
    else:
        return
    with Path(os.environ["CONNECTION_LOG"]).open("a") as log:
        log.write(f"{host}\n")


if "CONNECTION_LOG" in os.environ:
    sys.addaudithook(log_host)
