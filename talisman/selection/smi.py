"""Submodular mutual information I(A; Q) between picks A and a query Q.

FLMI and GCMI are those of TALISMAN (Kothawade et al., arXiv 2112.00166); FLVMI, FLCMI and LogDetMI those of
PRISM (arXiv 2103.00128). `similarity` is always pool x query.
"""

import operator
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from talisman.selection.greedy import Objective, Selection, greedy


class GCMI(Objective):
    """2 x the sum of S[a, q] over picks a and queries q.

    >>> GCMI(np.array([[0.5, 0.25], [0.0, 0.5]])).gains
    array([1.5, 1. ])
    """

    def __init__(self, similarity: np.ndarray) -> None:
        super().__init__(2 * similarity.sum(axis=1, dtype=np.float64))


class FLMI(Objective):
    """Each query's best match among the picks, plus eta x each pick's best match among the queries.

    >>> greedy([FLMI(np.array([[0.9, 0.0], [0.8, 0.0], [0.0, 0.5]]))], budget=2).indices
    array([0, 2])
    """

    def __init__(self, similarity: np.ndarray, eta: float = 1.0) -> None:
        self._similarity = similarity
        self._covered = np.full(similarity.shape[1], -np.inf)
        self._improvers = np.arange(len(similarity))  # rows that may still match some query better
        self._relevance, coverage = np.empty(len(similarity)), np.empty(len(similarity))
        for rows, block in self._blocks():
            self._relevance[rows], coverage[rows] = eta * block.max(axis=0), block.sum(axis=0)
        super().__init__(coverage + self._relevance)

    def add(self, index: int) -> bool:
        if not (self._similarity[index] > self._covered).any():
            return False
        self._covered = np.maximum(self._covered, self._similarity[index])
        self._improvers = self._improvers[self.gains[self._improvers] > -np.inf]
        still_improving = [self._improvers[:0]]
        for rows, block in self._blocks():
            block -= self._covered[:, None]
            coverage = np.maximum(block, 0, out=block).sum(axis=0)
            self.gains[rows] = self._relevance[rows] + coverage
            still_improving.append(rows[coverage > 0])
        self._improvers = np.concatenate(still_improving)
        return True

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The improvers' rows, few enough to stay in cache, and transposed: NumPy is slow along short rows."""
        for start in range(0, len(self._improvers), 2048):
            rows = self._improvers[start : start + 2048]
            yield rows, np.array(self._similarity.take(rows, axis=0).T, np.float64, order="C")


class FacilityLocation(Objective):
    """The sum over all items i of the best kernel[i, a] among the picks a. `kernel` is not negative."""

    def __init__(self, kernel: np.ndarray) -> None:
        self._uncovered = np.array(kernel, dtype=np.float64)
        super().__init__(self._uncovered.sum(axis=0))

    def add(self, index: int) -> bool:
        rows = np.flatnonzero(self._uncovered[:, index])
        self._uncovered[rows] = np.maximum(self._uncovered[rows] - self._uncovered[rows, index, None], 0)
        return self._lower_to(self._uncovered.sum(axis=0))


class FLVMI(FacilityLocation):
    """Facility location over the pool, where item i counts for at most eta x its best match in the query."""

    def __init__(self, similarity: np.ndarray, pool_kernel: np.ndarray, eta: float = 1.0) -> None:
        super().__init__(np.minimum(pool_kernel, eta * similarity.max(axis=1, keepdims=True)).clip(min=0))


class FLCMI(FacilityLocation):
    """FLVMI given what is labelled: item i counts only for what it gains over `covered[i]`, its best match there.

    Both items match the query alike, and the first is like a labelled object:

    >>> FLCMI(np.array([[0.75], [0.75]]), np.eye(2), covered=np.array([0.5, 0.0])).gains
    array([0.25, 0.75])
    """

    def __init__(
        self, similarity: np.ndarray, pool_kernel: np.ndarray, covered: np.ndarray, eta: float = 1.0
    ) -> None:
        capped = np.minimum(pool_kernel, eta * similarity.max(axis=1, keepdims=True))
        super().__init__((capped - covered[:, None].clip(min=0)).clip(min=0))


class LogDetMI(Objective):
    """log det K[A] - log det (K - eta^2 S K_Q^-1 S^T)[A], with `ridge` on the diagonals of K and K_Q.

    The three matrices must be blocks of one positive semi-definite kernel.
    """

    def __init__(
        self,
        similarity: np.ndarray,
        pool_kernel: np.ndarray,
        query_kernel: np.ndarray,
        eta: float = 1.0,
        ridge: float = 1.0,
    ) -> None:
        alone = pool_kernel + ridge * np.eye(len(pool_kernel))
        explained = similarity @ np.linalg.solve(
            query_kernel + ridge * np.eye(len(query_kernel)), similarity.T
        )
        self._residuals = alone, alone - eta**2 * explained
        super().__init__(self._log_ratio())

    def add(self, index: int) -> bool:
        for residual in self._residuals:
            residual -= np.outer(residual[index], residual[index] / residual[index, index])
        return self._lower_to(self._log_ratio())

    def _log_ratio(self) -> np.ndarray:
        alone, given_query = (np.diag(residual).clip(min=1e-12) for residual in self._residuals)
        return np.log(alone / given_query)


def maximize(similarity: ArrayLike, budget: int, function: str = "flmi") -> Selection:
    """Exact greedy maximisation of `flmi` or `gcmi` over a pool x query similarity matrix.

    Returns min(budget, pool) picks as `.indices`, with their `.gains`. Ties go to the lowest index.
    """
    functions = {"flmi": FLMI, "gcmi": GCMI}
    if function not in functions:
        raise ValueError(f"Unknown function {function!r}. Choose from: {', '.join(functions)}.")
    if operator.index(budget) < 0:
        raise ValueError(f"The budget must not be negative, and is {budget}.")
    matrix = np.asarray(similarity)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise ValueError(f"The similarity must be pool x query, with a query or more, and is {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError("The similarity holds NaN or infinity. Look for zero-length feature vectors.")
    return greedy([functions[function](matrix)], budget)
