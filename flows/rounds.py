"""The flows. They show in Prefect what a workspace does, which is the same without them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from talisman.fleet.night import run_night
from talisman.kinds import open_fleet, open_workspace
from talisman.support.files import read_json, write_json
from talisman.support.locks import locked
from talisman.support.progress import say
from talisman.workspace.layout import Observer, Workspace


@dataclass
class _InPrefect(Observer):
    """Each stage that runs is a task with its log, and each summary an artifact. DVC owns caching."""

    in_terminal_too: bool = True

    def stage(self, name: str, lines: Iterable[str]) -> None:
        @task(name="stage", task_run_name=lambda: name, cache_policy=NO_CACHE, persist_result=False)
        def show() -> None:
            for line in lines:
                get_run_logger().info(line)
                if self.in_terminal_too:
                    say(line)

        show()

    def summary(self, key: str, markdown: str) -> None:
        create_markdown_artifact(markdown, key=key)


@flow(name="talisman")
def round_flow(workspace: str = ".", round: int | None = None) -> None:
    """One round. In a study: that round, or else the first unfinished one, which is added if need be."""
    with locked(open_workspace(workspace).root, "run"):
        place = open_workspace(workspace)  # the run that held the lock may have added a round
        chosen = place.cache / "flow-runs" / str(flow_run.id)  # so that a retry stays on its round
        if round is None:
            round = read_json(chosen) if chosen.exists() else place.next_round()
            write_json(chosen, round)
        place.run_rounds(_InPrefect(), round)


@flow(name="talisman-run")
def run_flow(workspace: str = ".") -> None:
    """Every round that a study lists, or one round of a fleet."""
    open_workspace(workspace).run_rounds(_InPrefect())


def replay_as_flow(place: Workspace, replay: Callable[[Observer], None]) -> None:
    """Record as a run of `run_flow` one that is going on outside Prefect."""

    @flow(name=run_flow.name)
    def follow(workspace: str) -> None:
        replay(_InPrefect(in_terminal_too=False))

    follow(str(place.root))


@flow(name="talisman-nightly")
def nightly_flow(workspace: str = ".") -> None:
    """One night's selection in a fleet workspace. It never trains."""
    run_night(open_fleet(workspace), _InPrefect())
