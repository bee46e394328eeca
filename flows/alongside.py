"""A run with no server named: the stages start at once, and Prefect starts beside them and catches up."""

import queue
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from talisman.workspace.layout import Observer, Workspace

_ALWAYS_RUN = ("fingerprint", "snapshot")  # by themselves, these are no work worth a server


class Relay(Observer):
    """Shows a run in the terminal, and keeps it for another thread to `replay`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._events = workspace, queue.SimpleQueue[Any]()
        self._flow: Future[None] | None = None

    def stage(self, name: str, lines: Iterable[str]) -> None:
        if name not in _ALWAYS_RUN and not self._flow:
            self._flow = Future()
            threading.Thread(target=self._run_flow, args=(self._flow,), daemon=True).start()
        self._events.put(("stage", name))
        super().stage(name, self._relayed(lines))
        self._events.put(None)

    def summary(self, key: str, markdown: str) -> None:
        self._events.put(("summary", key, markdown))

    def replay(self, observer: Observer) -> None:
        """Returns when the run has ended, or raises its error."""
        for kind, *details in self._until_end():
            if kind == "stage":
                observer.stage(details[0], self._until_end())
            else:
                observer.summary(*details)

    def run(self) -> None:
        """The workspace's rounds, and then whatever Prefect has left to record."""
        try:
            self._workspace.run_rounds(self)
        except Exception as error:
            self._events.put(error)
            if self._flow:
                self._flow.exception()
            raise
        self._events.put(None)
        if self._flow:
            self._flow.result()

    def _relayed(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self._events.put(line)
            yield line

    def _until_end(self) -> Iterator[Any]:
        while (event := self._events.get()) is not None:
            if isinstance(event, Exception):
                raise event
            yield event

    def _run_flow(self, outcome: Future[None]) -> None:
        from talisman.flows.connection import connected

        try:
            with connected(self._workspace):
                from talisman.flows.rounds import replay_as_flow

                replay_as_flow(self._workspace, self.replay)
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
