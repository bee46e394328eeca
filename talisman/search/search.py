"""One question of a pool: it hands out picks, and learns from what people say of them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import Dataset, rows_except, rows_of
from talisman.data.targets import Target, assume_slices
from talisman.search.account import Account
from talisman.search.config import SelectionConfig
from talisman.search.evidence import StoredEvidence
from talisman.search.gate import Gate
from talisman.search.picks import PICKS, describe_picks
from talisman.search.query import Query
from talisman.selection.greedy import greedy
from talisman.selection.strategies import STRATEGIES
from talisman.support.errors import TalismanError

if TYPE_CHECKING:
    from talisman.search.miner import Miner

# An example whose best cosine anywhere in the pool is below this has no look-alike there.
_MATCHES_NOTHING = 0.3


class Search:
    """Made by `Miner.search`. After each `next`, `account` says what was passed over."""

    def __init__(
        self, miner: "Miner", query: Query, strategy: str, config: SelectionConfig, seed: Any
    ) -> None:
        self.query, self.config, self.account = query, config, Account()
        self.examples: list[dict[str, Any]] = []  # each with its `best_match` and `matches_nothing`
        self._miner, self._name, self._strategy = miner, strategy, STRATEGIES[strategy]
        self._rng, self._shown = np.random.default_rng(seed), dict[str, dict[str, Any]]()

    def next(self, n: int | None = None) -> pa.Table:
        """The best `n` images not shown before, as a table like `picks.parquet`. By default n is the budget."""
        budget = self.config.budget if n is None else SelectionConfig.checked({"budget": n}).budget
        miner, query, config = self._miner, self.query, self.config
        pool = rows_except(miner.pool, pa.concat_tables([query.known_images(), query.held_out])["image_id"])
        if not pool.num_rows:
            self.account = Account(budget=budget)
            return PICKS.empty_table()
        gate = Gate(query, pool, config, miner.cache)
        evidence = StoredEvidence(
            query,
            pool,
            lambda: miner.embeddings(self._name),
            lambda: miner.matcher(config.matcher),
            budget,
            config.eta,
            self._rng,
        )
        objectives = self._strategy.objectives(evidence)
        matches = evidence.matches if self._strategy.reads == "similarity" else []
        scores = [each.similarity.max(axis=1) for each in matches] or [
            each.gains.copy() for each in objectives
        ]
        least = -np.inf if config.min_similarity is None else config.min_similarity
        too_unlike = [each.resemblance < least for each in matches]
        for objective, unlike in zip(objectives, too_unlike, strict=False):
            objective.gains[unlike] = -np.inf
        selection = greedy(objectives, budget, gate.admit, self._turn_order(len(objectives)))
        picks = describe_picks(pool, selection, scores, matches, first_rank=len(self._shown) + 1)

        self.examples = [
            {**example, "best_match": best, "matches_nothing": best < _MATCHES_NOTHING}
            for each in matches
            for example, best in zip(each.examples, each.best_match.tolist(), strict=True)
        ]
        unlike_count = int(np.all(too_unlike, axis=0).sum()) if matches else 0
        self.account = Account.of(len(pool), budget, len(picks), gate.skips, unlike_count, self.examples)
        self._shown |= {pick["image_id"]: pick for pick in picks.to_pylist()}
        pending = pa.concat_tables([query.pending, pool.take(selection.indices)])
        self.query = replace(query, pending=pending, served=[*query.served, *picks["target"].to_pylist()])
        return picks

    def feedback(self, accepted: Iterable[str] = (), rejected: Iterable[str] = ()) -> None:
        """Say yes or no to images that were shown, by their ids. The next picks follow."""
        accepted, rejected, query = list(accepted), list(rejected), self.query
        for image_id in {*accepted, *rejected}.difference(self._shown):
            raise TalismanError(
                f"This search has not shown {image_id}. Give values of the picks' `image_id`."
            )
        picks = [self._shown[image_id] for image_id in accepted if self._shown[image_id]["target"]]
        boxes = [{**pick, "label": Target.parse(pick["target"]).label} for pick in picks]
        found = Dataset(rows_of(self._miner.pool, accepted), Dataset.from_rows([], boxes).boxes)
        query = replace(
            query, rejected=pa.concat_tables([query.rejected, rows_of(self._miner.pool, rejected)])
        )
        self.query = query.with_hits(assume_slices(found, query.targets))

    def _turn_order(self, parties: int) -> list[int]:
        """The target that has waited longest goes first, so that a small budget starves none."""
        if parties != len(self.query.targets):
            return list(range(parties))
        last_served = {target: place for place, target in enumerate(self.query.served)}
        return sorted(range(parties), key=lambda turn: last_served.get(str(self.query.targets[turn]), -1))
