"""One question of a pool: it hands out picks, and learns from what people say of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from talisman.data.tables import XYXY, Dataset, rows_except
from talisman.data.targets import Target
from talisman.detection.predictions.table import Predictions
from talisman.search.account import Account
from talisman.search.candidates import Candidates
from talisman.search.config import SelectionConfig
from talisman.search.evidence import StoredEvidence
from talisman.search.gate import Gate
from talisman.search.matching import Matcher, Matches
from talisman.search.misses import predictor_for
from talisman.search.picks import PICKS, describe_picks, in_pixels
from talisman.search.query import Query
from talisman.selection.greedy import greedy
from talisman.selection.strategies import STRATEGIES
from talisman.support.errors import TalismanError

if TYPE_CHECKING:
    from talisman.search.miner import Miner

_SURE_MATCH = 0.45  # below this cosine, a match's box may well be beside the object


class Search:
    """Made by `Miner.search`. Its next picks depend on its `query` alone, which holds all that was shown and said.

    After each `next`, `account` says what was passed over, and `examples` how well each is matched.
    """

    def __init__(
        self,
        miner: "Miner",
        pool: Candidates,
        query: Query,
        strategy: str,
        config: SelectionConfig,
        seed: Any,
        ready_only: bool,
    ) -> None:
        self.query, self.config, self.account = query, config, Account()
        self.examples: list[dict[str, Any]] = []
        self._miner, self._pool, self._name, self._strategy = miner, pool, strategy, STRATEGIES[strategy]
        self._rng, self._shown = np.random.default_rng(seed), dict[str, dict[str, Any]]()
        self._ready_only = ready_only

    def next(self, n: int | None = None, outline: bool = True) -> pa.Table:
        """The best `n` images not shown before, as a table like `picks.parquet`. By default n is the budget.

        Without `outline` the boxes are rough, and the call is much quicker.
        """
        budget = self.config.budget if n is None else SelectionConfig.checked({"budget": n}).budget
        with self._miner.lock:
            query = self.query
            pool = self._pool.without(pa.concat_tables([query.known_images(), query.held_out])["image_id"])
            if not len(pool):
                self.account = Account(budget=budget)
                return PICKS.empty_table()
            gate, picks, too_unlike, candidates = (
                Gate(query, self._miner.pool, self.config, self._miner.signatures),
                PICKS.empty_table(),
                0,
                len(pool),
            )
            if self._strategy.reads == "detector" and isinstance(query.model, Predictions):
                pool = pool.without(gate.pass_over_unseen(pool.table(), query.model))
            while len(picks) < budget and len(pool):  # again only if the gate has used up a shortlist
                is_matched = self._strategy.reads == "similarity"
                shortlist = (
                    self._matcher().shortlist(self.query, pool, budget) if is_matched else pool.table()
                )
                more, matches, unlike = self._pick(shortlist, budget - len(picks), gate)
                picks, too_unlike = pa.concat_tables([picks, more]), too_unlike + unlike
                if len(picks) < budget:
                    pool = pool.without(shortlist["image_id"])
                    if unlike == len(shortlist):  # and the rest of the pool ranks lower still
                        too_unlike += len(pool)
                        break
            self.examples = [example for each in matches for example in each.examples if "path" in example]
            self.account = Account.of(candidates, budget, len(picks), gate.skips, too_unlike, matches)
            return self.outline(picks) if outline else picks

    def outline(self, picks: pa.Table) -> pa.Table:
        """The picks, with boxes that outline their objects. That takes the model a second look at each."""
        rows = picks.to_pylist()
        if self._strategy.reads != "similarity" or not rows:
            return picks
        with self._miner.lock:
            matcher = self._matcher()
        with self._miner.outlining:
            boxes = matcher.outline(self.query, rows)
        images = {
            image["image_id"]: image for image in self._miner.candidates.among(picks["image_id"]).to_pylist()
        }
        for row, box in zip(rows, boxes, strict=True):
            row.update({} if box is None else in_pixels(box, images[row["image_id"]]))
            self._shown[row["image_id"]] = row
        return pa.Table.from_pylist(rows, picks.schema)

    def feedback(
        self,
        accepted: Iterable[Any] = (),
        rejected: Iterable[Any] = (),
        regions: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """Say yes or no to images that were shown, by their ids. The next picks follow at once.

        `regions` says "yes, but it is here", with an xyxy box in pixels. A later answer replaces an earlier one.
        """
        drawn = dict(regions or {})
        yes, no = (
            list(dict.fromkeys(map(str, [each] if isinstance(each, str) else each)))
            for each in (accepted, rejected)
        )
        yes = list(dict.fromkeys([*yes, *drawn]))
        for image_id in {*yes, *no}.difference(self._shown):
            raise TalismanError(
                f"This search has not shown {image_id}. Give values of the picks' `image_id`."
            )
        for image_id in set(yes).intersection(no):
            raise TalismanError(f"{image_id} is both accepted and rejected. Give it as one of them.")
        query, boxes = self.query, []
        for pick in (self._shown[image_id] for image_id in yes):
            if pick["target"]:  # a baseline's picks have no box
                corners = (
                    dict(zip(XYXY, drawn[pick["image_id"]], strict=True)) if pick["image_id"] in drawn else {}
                )
                boxes.append({**pick, **corners, "label": Target.parse(pick["target"]).label})
        found = Dataset(self._miner.candidates.among(yes), Dataset.from_rows([], boxes).boxes)
        self.query = replace(
            query,
            accepted=query.accepted.without(no).updated(found),
            rejected=pa.concat_tables(
                [self._miner.candidates.among(no), rows_except(query.rejected, yes + no)]
            ),
            corrected=[*(each for each in query.corrected if each not in yes + no), *drawn],
            pending=rows_except(query.pending, yes + no),
        )

    def _matcher(self) -> Matcher:
        return self._miner.matcher(self.config, self._ready_only)

    def _pick(self, pool: pa.Table, budget: int, gate: Gate) -> tuple[pa.Table, list[Matches], int]:
        """The picks, what they rest on, and how many images were under `min_similarity`."""
        query, config = self.query, self.config
        embeddings = partial(self._miner.embeddings, self._name)
        predict = predictor_for(query, config.prefer_misses, self._miner.spec)
        evidence = StoredEvidence(
            query, pool, embeddings, self._matcher, budget, config.eta, self._rng, predict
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

        def matched_box(row: int, turn: int) -> np.ndarray | None:
            is_sure = matches and matches[turn].resemblance[row] >= _SURE_MATCH
            return matches[turn].locate(np.array([row])).boxes[0] if is_sure else None

        def admit(row: int, turn: int) -> bool:
            return gate.admit(pool.slice(row, 1).to_pylist()[0], cache(partial(matched_box, row, turn)))

        selection = greedy(objectives, budget, admit, self._turn_order(len(objectives)))
        picks = describe_picks(pool, selection, scores, matches, first_rank=len(self._shown) + 1)
        self._shown |= {pick["image_id"]: pick for pick in picks.to_pylist()}
        pending = pa.concat_tables([query.pending, pool.take(selection.indices)])
        self.query = replace(query, pending=pending, served=[*query.served, *picks["target"].to_pylist()])
        return picks, matches, int(np.all(too_unlike, axis=0).sum()) if matches else 0

    def _turn_order(self, parties: int) -> list[int]:
        """The target that has waited longest goes first, so that a small budget starves none."""
        if parties != len(self.query.targets):
            return list(range(parties))
        last_served = {target: place for place, target in enumerate(self.query.served)}
        return sorted(range(parties), key=lambda turn: last_served.get(str(self.query.targets[turn]), -1))
