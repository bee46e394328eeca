"""Greedy maximisation, the one loop that every strategy runs in."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np


class Objective:
    """A set function, known by what each candidate would add to it now. Unavailable ones add -inf.

    As it stands it is modular, so greedy is a top-k. Subclasses lower `gains` as picks are added.
    """

    def __init__(self, gains: np.ndarray) -> None:
        self.gains = np.array(gains, dtype=np.float64)

    def add(self, index: int) -> bool:
        """Account for a pick, and say whether any gain changed. Candidates already at -inf must stay there."""
        return False

    def _lower_to(self, gains: np.ndarray) -> bool:
        self.gains = np.where(np.isneginf(self.gains), -np.inf, gains)
        return True


class Shortlisted(Objective):
    """An objective over some rows of the pool, as one over all of it. The other rows are unavailable."""

    def __init__(self, inner: Objective, rows: np.ndarray, pool_size: int) -> None:
        super().__init__(np.full(pool_size, -np.inf))
        self._inner, self._rows = inner, rows
        self.gains[rows] = inner.gains

    def add(self, index: int) -> bool:
        for place in np.flatnonzero(self._rows == index):
            self._inner.gains[place] = -np.inf
            self._inner.add(int(place))
        self.gains[self._rows] = np.where(np.isneginf(self.gains[self._rows]), -np.inf, self._inner.gains)
        return True


class TakingTurns(Objective):
    """Several objectives as one: each pick goes to the one that is furthest behind its share."""

    def __init__(self, objectives: Sequence[Objective], shares: Sequence[float]) -> None:
        self._objectives, self._shares, self._taken = objectives, np.array(shares), np.zeros(len(shares))
        super().__init__(objectives[self._next()].gains)

    def add(self, index: int) -> bool:
        self._taken[self._next()] += 1
        for objective in self._objectives:
            objective.add(index)
        return self._lower_to(self._objectives[self._next()].gains)

    def _next(self) -> int:
        return int(np.argmax(self._shares / (self._taken + 0.5)))


@dataclass(frozen=True)
class Selection:
    indices: np.ndarray  # rows of the pool, in the order picked
    gains: np.ndarray  # what each added when it was picked
    turns: np.ndarray  # which objective picked each


def greedy(
    objectives: Sequence[Objective],
    budget: int,
    admit: Callable[[int, int], bool] = lambda _index, _turn: True,
    order: Sequence[int] | None = None,
) -> Selection:
    """Pick up to `budget` candidates; ties go to the lowest index.

    Several objectives take turns, in `order` if given, and so share the budget until one runs out.
    `admit` is asked once about each would-be pick. One it refuses is passed over and costs no turn.

    >>> greedy([Objective(np.array([3, 1, 2])), Objective(np.array([9, 8, 0]))], budget=3).indices
    array([0, 1, 2])
    """
    indices: list[int] = []
    gains, turns = [], []
    waiting = deque(order or range(len(objectives)))
    queues = [_best_first(objective) for objective in objectives]
    while waiting and len(indices) < budget:
        turn = waiting[0]
        if (best := next(queues[turn], None)) is None:
            waiting.popleft()
            continue
        gain = objectives[turn].gains[best]
        for objective in objectives:
            objective.gains[best] = -np.inf
        if admit(best, turn):
            for place, objective in enumerate(objectives):
                if objective.add(best):
                    queues[place] = _best_first(objective)
            indices.append(best)
            gains.append(gain)
            turns.append(turn)
            waiting.rotate(-1)
    return Selection(np.array(indices, np.int64), np.array(gains, np.float64), np.array(turns, np.int64))


def _best_first(objective: Objective) -> Iterator[int]:
    """The available candidates while gains stay as they are. Ever longer runs are sorted, not all at once."""
    gains, count = objective.gains, 64
    if len(gains) and gains[best := int(gains.argmax())] > -np.inf:
        yield best
    while len(available := np.flatnonzero(gains > -np.inf)):
        least = np.partition(gains[available], place := max(0, len(available) - count))[place]
        run, count = available[gains[available] >= least], 8 * count
        yield from (
            index for index in run[np.argsort(-gains[run], kind="stable")].tolist() if gains[index] > -np.inf
        )
