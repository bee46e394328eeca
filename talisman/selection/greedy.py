"""Greedy maximisation, the one loop that every strategy runs in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


class Objective:
    """A set function, known by what each candidate would add to it now. Unavailable ones add -inf.

    As it stands it is modular, so greedy is a top-k. Subclasses lower `gains` as picks are added.
    """

    def __init__(self, gains: np.ndarray) -> None:
        self.gains = np.array(gains, dtype=np.float64)

    def add(self, index: int) -> None:
        """Account for a pick. Candidates already at -inf must stay there."""

    def _lower_to(self, gains: np.ndarray) -> None:
        self.gains = np.where(np.isneginf(self.gains), -np.inf, gains)


class Shortlisted(Objective):
    """An objective over some rows of the pool, as one over all of it. The other rows are unavailable."""

    def __init__(self, inner: Objective, rows: np.ndarray, pool_size: int) -> None:
        super().__init__(np.full(pool_size, -np.inf))
        self._inner, self._rows = inner, rows
        self.gains[rows] = inner.gains

    def add(self, index: int) -> None:
        for place in np.flatnonzero(self._rows == index):
            self._inner.gains[place] = -np.inf
            self._inner.add(int(place))
        self.gains[self._rows] = np.where(np.isneginf(self.gains[self._rows]), -np.inf, self._inner.gains)


@dataclass(frozen=True)
class Selection:
    indices: np.ndarray  # rows of the pool, in the order picked
    gains: np.ndarray  # what each added when it was picked
    turns: np.ndarray  # which objective picked each


def greedy(
    objectives: Sequence[Objective],
    budget: int,
    admit: Callable[[int], bool] = lambda _: True,
    order: Sequence[int] | None = None,
) -> Selection:
    """Pick up to `budget` candidates; ties go to the lowest index.

    Several objectives take turns, in `order` if given, and so share the budget until one runs out.
    `admit` is asked once about each would-be pick. One it refuses is passed over and costs no turn.
    """
    indices: list[int] = []
    gains, turns = [], []
    waiting = [turn for turn in order or range(len(objectives)) if len(objectives[turn].gains)]
    while waiting and len(indices) < budget:
        turn = waiting[0]
        best = int(objectives[turn].gains.argmax())
        gain = objectives[turn].gains[best]
        if gain == -np.inf:
            waiting.pop(0)
            continue
        for objective in objectives:
            objective.gains[best] = -np.inf
        if admit(best):
            for objective in objectives:
                objective.add(best)
            indices.append(best)
            gains.append(gain)
            turns.append(turn)
            waiting.append(waiting.pop(0))
    return Selection(np.array(indices, np.int64), np.array(gains, np.float64), np.array(turns, np.int64))
